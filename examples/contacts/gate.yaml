prompt: >-
  Find the contact address of ${{ item.company }} (${{ item.website }}). Give the address, and the URL of a page that
  shows it. The companies' pages are at http://127.0.0.1:8765/.
example: {email: info@example.org, source: "https://example.org/contact"}
tries: 3
allow_hosts: &hosts ["127.0.0.1:8765"]   # the local pages; on the real web, make this []
sandbox: false   # the checks need the network, and never run what is submitted
post:
  - schema:
      type: object
      required: [email, source]
      properties: {email: {type: string}, source: {type: string}}
  - call: contact_checks:well_formed
  - call: contact_checks:no_placeholder
  - call: contact_checks:matches_website
    with: {website: "${{ item.website }}"}
  - call: contact_checks:on_source_page
    with: {allow_hosts: *hosts}
  - call: contact_checks:takes_mail
    with: {zone: fixtures/mx.json}       # without this line, it asks DNS
review:
  - call: contact_checks:not_free_mail
