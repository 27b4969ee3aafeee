# What `make scan-secrets` lets pass. A finding is a file, a kind and the start of its value's hash, as the
# scan prints them. `*` stands for any text.
ignore:
  - findings:
      - tests/*, Secret Keyword, *
      - tests/*, Basic Auth Credentials, *
    reason: >-
      Tests make up passwords for the servers that they start. A token of a known issuer, a private key or a
      random string still fails there.
  - findings:
      - apps/accounts/models.py, Secret Keyword, 5baa61e4c9
      - apps/accounts/services.py, Secret Keyword, 78e937797f
      - apps/core/errors.py, Secret Keyword, 3e04a7fec5
      - apps/demo/articles.py, Secret Keyword, d34788357b
      - apps/demo/seed.py, Secret Keyword, ab4942768f
      - apps/knowledge/ingestion/scrubbing.py, Secret Keyword, c0854b7fc6
      - apps/knowledge/ingestion/scrubbing.py, Secret Keyword, 21fac0ec1b
      - apps/observe/models.py, Secret Keyword, e5e9fa1ba3
      - apps/ports/result_files.py, Secret Keyword, c0854b7fc6
      - apps/ports/result_files.py, Secret Keyword, 20b8f2973c
      - apps/ledger/decisions.py, Secret Keyword, fe86558143
      - apps/oversight/reports/wording.py, Secret Keyword, 4fe27bbe3f
      - apps/audit/wording.py, Secret Keyword, e5e9fa1ba3
      - apps/console/presenters/audit_sentences.py, Secret Keyword, b57f9797a2
      - apps/console/presenters/audit_sentences.py, Secret Keyword, 9ade82085c
      - apps/console/presenters/audit_sentences.py, Secret Keyword, 5be3055fe2
      - apps/console/presenters/audit_sentences.py, Secret Keyword, 5dde9edf06
      - apps/console/presenters/audit_sentences.py, Secret Keyword, 1477b46fe6
      - apps/console/presenters/audit_sentences.py, Secret Keyword, e6921da890
      - apps/ledger/access/audited_refusals.py, Secret Keyword, 1e3732aec4
      - apps/portal/menu.py, Secret Keyword, da2818222a
      - apps/portal/menu.py, Secret Keyword, bf7bc9b571
      - apps/portal/sections/budgets.py, Secret Keyword, a62f2225bf
      - apps/review/findings.py, Secret Keyword, 1608c1ba4b
      - apps/ports/probes.py, Secret Keyword, 369919d645
      - apps/ports/probes.py, Secret Keyword, 7535daba4e
      - apps/ports/probes.py, Secret Keyword, d6927650d1
      - apps/portal/forms/tool_auth.py, Secret Keyword, 8615cda08d
      - apps/portal/forms/tool_auth.py, Secret Keyword, e5e9fa1ba3
      - deploy/helm/soit/values.yaml, Secret Keyword, 7635c76a71
      - soit_site/production.py, Secret Keyword, e5e9fa1ba3
    reason: They are names, labels and messages with a word such as secret in them, and hold no value.
  - findings:
      - docs/guides/connect/without-keys.md, Secret Keyword, 7f242f1f9f
      - templates/console/snippets/claude-code-login.sh.txt, Secret Keyword, 34b2458b17
    reason: They are the command that Claude Code's apiKeyHelper runs.
  - findings:
      - apps/core/ids.py, Base64 High Entropy String, 3ea6cf17f9
      - tests/support/fetch_model.py, Base64 High Entropy String, bed3655d44
    reason: They are the alphabet of ids, and the name of a public model.
  - findings:
      - docs/reference/configuration.md, Basic Auth Credentials, 5baa61e4c9
      - docs/guides/operate/deploy.md, Basic Auth Credentials, 112bb79130
      - soit_site/environment.py, Basic Auth Credentials, 5baa61e4c9
    reason: It is the example user:password in a URL.
  - findings:
      - tests/gateway/test_conversations.py, Hex High Entropy String, 11d33efc22
      - tests/observe/test_merkle.py, Hex High Entropy String, 99077dc8b1
      - tests/observe/test_merkle.py, Base64 High Entropy String, d3377646d0
    reason: They are published examples, of a trace's id, a Merkle root and a signed note.
  - findings:
      - tests/knowledge/test_search.py, GitHub Token, e4055de792
    reason: It is a part of a test's name.
  - findings:
      - tests/policy/test_detectors.py, JSON Web Token, c381e5e226
      - tests/policy/test_detectors.py, Private Key, be4fc4886b
      - tests/policy/test_detectors.py, Hex High Entropy String, 0e62a76a84
      - tests/policy/test_detectors.py, Base64 High Entropy String, f1df0ccc7f
      - tests/policy/test_screening_in_parts.py, AWS Access Key, abac545fc3
      - tests/policy/test_screening_in_parts.py, Private Key, 1348b145fa
    reason: They are made up, for the tests of SOIT's own detectors.
  - findings:
      - tests/secrets/test_scrubbing.py, Base64 High Entropy String, 3d880b1a5a
    reason: It is made up, for the tests of scrubbing.
  - findings:
      - "*, AWS Access Key, 25910f981e"
    reason: It is the example key id of AWS's own documentation.
  - findings:
      - tests/litellm_import/test_keys.py, Hex High Entropy String, eee76f91a2
      - tests/support/providers/issuers.py, AWS Access Key, f0edeed157
    reason: They are made up, for the tests of the import and for the scripted clouds.
  - findings:
      - docs/guides/govern/siem.md, Base64 High Entropy String, 7c522b4c85
    reason: It is the id of an event, in an example.
