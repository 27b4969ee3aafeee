from apps.api.base.settings import SettingView
from apps.egress.services import EGRESS


class EgressView(SettingView):
    setting = EGRESS
