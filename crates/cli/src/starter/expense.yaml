# Accepts a small expense at once, and asks a person about a large one.
# A string that starts with = is an expression over `input`, `nodes.<id>` and `errors.<id>`.
flow_id: expense
nodes:
  - id: start
    type: RequestNode
    data:
      schema:
        type: object
        required: [amount]
        properties:
          amount: { type: number, exclusiveMinimum: 0 }

  - id: review
    type: ApprovalNode
    data: { subject: =input, expires_in: 3d }

  - id: accepted
    type: ResponseNode
    data:
      value:
        amount: =input.amount
        accepted_by: '=has(nodes.review) ? nodes.review.by : "rule"'

  # To call a tool, add it to countersign.toml and connect a node like this one:
  # - id: pay
  #   type: AgenticAdapter
  #   data: { mcp_capability: reimburse, args: { amount: =input.amount } }

connections:
  - { source: start, target: review, when: =input.amount > 100 }
  - { source: start, target: accepted, otherwise: true }
  - { source: review, target: accepted }
