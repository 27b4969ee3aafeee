from apps.llm.definitions import MODELS, PROVIDERS
from apps.tenancy.collections import SectionViewSet


class ProviderViewSet(SectionViewSet):
    section = PROVIDERS


class ModelViewSet(SectionViewSet):
    section = MODELS
