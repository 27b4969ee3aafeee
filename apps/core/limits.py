"""Sizes past which input is refused. docs/reference/api.md states them for users."""

MIB = 1024 * 1024

MAX_BODY_BYTES = 8 * MIB
#: In a request's JSON.
MAX_BODY_VALUES = 500_000
#: For routes that need no sign-in.
MAX_PUBLIC_BODY_BYTES = 64 * 1024
MAX_DELIVERY_BYTES = MIB
MAX_MODEL_REQUEST_BYTES = 32 * MIB
MAX_DOCUMENT_BYTES = 50 * MIB
#: For one run. Their base64 fits in a model request.
MAX_ATTACHMENTS, MAX_ATTACHED_BYTES = 10, 20 * MIB
MAX_REPLY_BYTES = 16 * MIB
MAX_RESULT_FILES = 100
# A stream wraps each token in some 300 bytes, so only its content is held to MAX_REPLY_BYTES.
MAX_STREAM_BYTES = 256 * MIB
MAX_NESTING = 64
MAX_YAML_VALUES = 200_000
MAX_SUMMARY_BYTES = 8192
