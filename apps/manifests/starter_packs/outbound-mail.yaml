# Outbound mail
#
# For tools that send mail: recipients that the user did not give, and too many messages in one conversation.
#
# It finds tools by words in their names, and reads the usual names of recipients. It does not read what a
# message says, so a misled agent can still send the wrong thing to the right person. It misses recipients inside
# a raw message, and a reply that names none. Mark the tools that read mail as untrusted, or their senders' text
# counts as a trusted tool's.
soit: 1
rules:
  - name: mail-known-recipients
    description: Neither the user nor a trusted tool gave this address.
    mode: observe
    tools: &mailing ["*mail*", "*Mail*"]
    action: require_approval
    when: |-
      effect != 'read' && args.exists(name,
        name in ['to', 'cc', 'bcc', 'recipient', 'recipients', 'email'] && !(args[name] in [null, ''])
        && !(provenance(type(args[name]) == string ? dyn(args[name].split(',')) : args[name]) in ['user', 'tool']))
  - name: mail-many-messages
    description: This conversation has already sent ten messages.
    mode: observe
    tools: *mailing
    action: require_approval
    when: effect != 'read' && size(history.filter(c, c.tool == tool && c.status != 'failed')) >= 10
