"""A tenant's directory: the people and groups that its identity provider has sent by SCIM.

Its rows are in the tenant's management workspace. They describe people, and are not their accounts, which
span tenants. So nothing here creates, renames or disables an account.
"""
