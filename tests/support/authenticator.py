"""An authenticator app, written from RFC 6238 and sharing nothing with the product."""

import base64
import hmac
import time

from apps.accounts.models import SecondFactor


def code_at(secret, seconds):
    digest = hmac.digest(base64.b32decode(secret), int(seconds // 30).to_bytes(8), "sha1")
    offset = digest[-1] & 15
    return f"{(int.from_bytes(digest[offset : offset + 4]) & 0x7FFFFFFF) % 10**6:06}"


class Authenticator:
    """Enrols `member`, whose present sign-in stays."""

    def __init__(self, member):
        self.member, self.secret = member, member.post("/me/mfa")["secret"]
        self.first_code = code_at(self.secret, time.time())
        self.recovery_codes = member.post("/me/mfa/confirm", {"code": self.first_code})["recovery_codes"]

    def code(self):
        """As if some minutes had passed since the last one."""
        SecondFactor.objects.filter(user__email=self.member.get("/me")["email"]).update(last_step=0)
        return code_at(self.secret, time.time())
