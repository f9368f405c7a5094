# Scores a payment for fraud, then charges it through the first processor that is up.
# The flow only routes: policies/payment.rego decides which charges are refused and which wait for a person.
flow_id: payment
nodes:
  - id: start
    type: RequestNode
    data:
      schema:
        type: object
        required: [amount, card]
        properties:
          amount: { type: number, exclusiveMinimum: 0 }
          card: { type: string }

  # With no `args`, a tool gets those fields of the input that its schema lists.
  - id: fraud
    type: AgenticAdapter
    data: { mcp_capability: fraud_score, timeout_ms: 3000 }

  # Two adapters with a `priority` and the same source are a failover group. The fallback is tried only when the
  # primary is known to have done nothing. `nodes.charge` and `errors.charge` speak for the whole group.
  - id: charge
    type: AgenticAdapter
    data: { mcp_capability: primary_charge, priority: 1, expires_in: 24h }
  - id: fallback
    type: AgenticAdapter
    data: { mcp_capability: fallback_charge, priority: 2, expires_in: 24h }

  - id: paid
    type: ResponseNode
    data:
      value: { paid: true, processor: =nodes.charge.processor, receipt: =nodes.charge.receipt }
  - id: unpaid
    type: ResponseNode
    data:
      value: { paid: false, code: =errors.charge.code, reason: =errors.charge.message }

connections:
  - { source: start, target: fraud }
  - { source: fraud, target: charge }
  - { source: fraud, target: fallback }
  - { source: charge, target: paid }
  - { source: charge, target: unpaid, on_error: true }
