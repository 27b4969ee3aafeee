# Payments
#
# For tools that move money: large amounts, a conversation's total, and accounts that the model made up or
# took from untrusted text.
#
# It finds tools by words in their names, and reads only an argument named "amount" and the usual names of
# accounts. Check the tools, the currency and the unit: some APIs count in cents. A total starts again with each
# conversation, so add a daily limit too.
soit: 1
rules:
  - name: payments-large-amount
    description: The amount is over 100, is not above zero, or is not given.
    mode: observe
    tools: &paying ["*refund*", "*payment*", "*payout*", "*transfer*", "*charge*"]
    action: require_approval
    when: effect != 'read' && (!has(args.amount) || double(args.amount) > 100.0 || double(args.amount) <= 0.0)
  - name: payments-conversation-total
    description: This would bring the conversation's payments to over 500.
    mode: observe
    tools: *paying
    action: require_approval
    when: |-
      effect != 'read' && has(args.amount) && sum(
        history.filter(c, c.tool.matches('refund|payment|payout|transfer|charge') && c.effect != 'read'
          && c.status != 'failed' && has(c.args.amount)).map(c, math.abs(double(c.args.amount)))
        + [double(args.amount)]
      ) > 500
  - name: payments-known-account
    description: Neither the user nor a trusted tool gave this account or payment id.
    mode: observe
    tools: *paying
    action: require_approval
    when: |-
      effect != 'read' && args.exists(name,
        name in ['to', 'recipient', 'destination', 'account', 'account_id', 'iban', 'payment_id', 'payment_method',
                 'payment_intent', 'charge']
        && !(args[name] in [null, '']) && !(provenance(args[name]) in ['user', 'tool']))
