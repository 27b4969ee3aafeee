# Payments
#
# For tools that move money: large amounts, a conversation's total, and accounts that the model made up or
# took from untrusted text.
#
# It finds tools by words in their names, and reads only an argument named "amount" and the usual names of
# accounts. A tool with a word such as "get" or "list" in its name passes as a read, unless it is given an amount.
# Check the tools, the currency and the unit: some APIs count in cents. A total starts again with each
# conversation, so add a daily limit too.
soit: 1
rules:
  - name: payments-large-amount
    description: The amount is over 100, is not above zero, or is not given as a plain number.
    mode: observe
    tools: &paying
      ["*refund*", "*payment*", "*payout*", "*transfer*", "*charge*",
       "*Refund*", "*Payment*", "*Payout*", "*Transfer*", "*Charge*"]
    action: require_approval
    # Agents hand a conversation to one another with tools named transfer_to_...
    when: |-
      effect != 'read' && (has(args.amount)
        ? !(type(args.amount) in [int, double] || type(args.amount) == string && args.amount.matches(r'^-?[0-9]+(\.[0-9]+)?$'))
          || double(args.amount) > 100.0 || double(args.amount) <= 0.0
        : !tool.contains(':transfer_to_')
          && !tool.matches(r'[:_.-](get|list|read|search|find|fetch|retrieve|check|lookup)([A-Z_.-]|$)'))
  - name: payments-conversation-total
    description: This would bring the conversation's payments to over 500.
    mode: observe
    tools: *paying
    action: require_approval
    when: |-
      effect != 'read' && has(args.amount) && sum(
        (history.filter(c, c.tool.matches('(?i)refund|payment|payout|transfer|charge') && c.effect != 'read'
          && c.status != 'failed' && has(c.args.amount)).map(c, c.args.amount) + [args.amount])
        .filter(one, type(one) in [int, double] || type(one) == string && one.matches(r'^-?[0-9]+(\.[0-9]+)?$'))
        .map(one, math.abs(double(one)))
      ) > 500
  - name: payments-known-account
    description: Neither the user nor a trusted tool gave this account or payment id.
    mode: observe
    tools: *paying
    action: require_approval
    when: |-
      effect != 'read'
      && (has(args.amount) || !tool.matches(r'[:_.-](get|list|read|search|find|fetch|retrieve|check|lookup)([A-Z_.-]|$)'))
      && args.exists(name,
        name.replace('_', '').lowerAscii() in ['to', 'recipient', 'destination', 'account', 'accountid', 'iban',
          'paymentid', 'paymentmethod', 'paymentintent', 'charge']
        && !(args[name] in [null, '']) && !(provenance(args[name]) in ['user', 'tool']))
