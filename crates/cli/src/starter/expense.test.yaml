# Tests expense.yaml. `countersign test` runs these with no network, and skips the time in which a run only waits.
cases:
  - name: a small expense is accepted at once
    input: { amount: 100 }
    expect:
      output: { amount: 100, accepted_by: rule }

  - name: a large one is accepted by whoever approves it
    input: { amount: 250 }
    approvals:
      - { decision: approve, by: manager, after: 2d }
    expect:
      output: { amount: 250, accepted_by: manager }
      approvals:
        - { node: review, subject: { amount: 250 } }

  - name: a rejection fails the run
    input: { amount: 250 }
    approvals: [reject]
    expect: { error: rejected }

  - name: so does silence
    input: { amount: 250 }
    approvals: [expire]
    expect: { error: expired }

  # Once the flow calls a tool, say what it answers and how it must be called:
  # - name: the expense is paid
  #   input: { amount: 40 }
  #   tools:
  #     reimburse: { result: { id: 7 } }
  #   expect:
  #     calls:
  #       - { tool: reimburse, args: { amount: 40 } }
