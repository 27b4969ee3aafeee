"""The APIs in which SOIT itself asks a chat model: for an agent, a node, a direct call or a translation.

A request is in OpenAI's chat format until an API's class makes its body, and an answer is read into a
`Completion`. Beyond that format, a message, a part or a tool may have Anthropic's `cache_control`, and an
earlier answer may have its provider's `state`.
"""
