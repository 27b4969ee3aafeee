"""SCIM 2.0 (RFC 7643 and 7644) over a tenant's directory, which `tenancy.directory` keeps."""
