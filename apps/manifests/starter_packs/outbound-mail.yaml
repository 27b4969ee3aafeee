# Outbound mail
#
# For tools that send mail: recipients that the user did not give, and too many messages in one conversation.
#
# It finds tools by words in their names, and reads the usual names of recipients. A tool with a word such as
# "get" or "list" in its name passes as a read. It does not read what a message says, so a misled agent can
# still send the wrong thing to the right person. It misses recipients inside a raw message, and a reply that
# names none. Mark the tools that read mail as untrusted, or their senders' text counts as a trusted tool's.
soit: 1
rules:
  - name: mail-known-recipients
    description: Neither the user nor a trusted tool gave this address.
    mode: observe
    tools: &mailing ["*mail*", "*Mail*"]
    action: require_approval
    when: |-
      effect != 'read' && !tool.matches(r'[:_.-](get|list|read|search|find|fetch|retrieve|check|lookup)([A-Z_.-]|$)')
      && args.exists(name,
        name.replace('_', '').lowerAscii().matches('^(to|b?cc|email|(to|b?cc)?recipients?)$')
        && (type(args[name]) == list ? args[name] : dyn([args[name]]))
          .map(one, type(one) != map ? one
            : one.?email.orValue(one.?address.orValue(one.?emailAddress.?address.orValue(one))))
          .exists(one, !(one in [null, '']) && !(provenance(type(one) == string && one.contains('@')
            ? dyn(one.replace(',', ' ').replace(';', ' ').replace('<', ' ').replace('>', ' ').split(' ')
              .filter(word, word.contains('@')))
            : one) in ['user', 'tool'])))
  - name: mail-many-messages
    description: This conversation has already sent ten messages.
    mode: observe
    tools: *mailing
    action: require_approval
    when: |-
      effect != 'read' && !tool.matches(r'[:_.-](get|list|read|search|find|fetch|retrieve|check|lookup)([A-Z_.-]|$)')
      && size(history.filter(c, c.tool == tool && c.status != 'failed')) >= 10
