plugin: 1
name: warehouse
version: 1.0.0
description: Stock levels, and how to talk about them.
hosts: [warehouse.example.com]
secrets:
  - {name: warehouse-token, description: A read-only API token.}
tools:
  - name: stock
    description: How many of an article are in stock.
    effect: read
    http: {method: GET, url: "https://warehouse.example.com/articles/{article}"}
    auth: {type: bearer, secret_id: warehouse-token}
