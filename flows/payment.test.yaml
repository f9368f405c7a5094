# Every path through payment.yaml, under policies/payment.rego and with the demo's tools. From the top folder:
#   cd flows && countersign test
tools:
  fraud_score: { result: { score: 0.02 } }
  primary_charge: { result: { processor: primary, receipt: p-1 } }
  fallback_charge: { result: { processor: fallback, receipt: f-1 } }

cases:
  - name: an ordinary payment goes through the primary processor
    input: &small { amount: 120, card: example }
    expect:
      output: &by_primary { paid: true, processor: primary, receipt: p-1 }
      calls:
        - { tool: fraud_score, args: *small }
        - { tool: primary_charge, args: *small }

  - name: an amount of zero starts no run
    input: { amount: 0, card: example }
    expect: { error: invalid_input, message_has: amount, calls: [] }

  - name: the fallback pays when the primary is down
    input: *small
    tools:
      primary_charge: { status: 503 }
    expect:
      output: &by_fallback { paid: true, processor: fallback, receipt: f-1 }
      calls: [fraud_score, primary_charge, fallback_charge]

  - name: nothing is paid when neither can be reached
    input: *small
    tools:
      primary_charge: { fail: not_sent }
      fallback_charge: { status: 503 }
    expect:
      output_has: { paid: false, code: all_failed }
      calls: [fraud_score, primary_charge, fallback_charge]

  - name: a declined card is not tried elsewhere
    input: *small
    tools:
      primary_charge: { status: 402, body: no funds }
    expect:
      output: { paid: false, code: declined, reason: "HTTP 402 Payment Required: no funds" }
      calls: [fraud_score, primary_charge]

  - name: a card that scores as fraud is never charged
    input: *small
    tools:
      fraud_score: { result: { score: 0.81 } }
    expect:
      output_has: { paid: false, code: denied }
      calls: [fraud_score]

  - name: a busy fraud check is asked again when it says to
    input: *small
    tools:
      fraud_score:
        - { status: 429, retry_after: 20s }
        - { result: { score: 0.02 } }
    expect:
      output: *by_primary
      calls: [fraud_score, { tool: fraud_score, at: 20s }, primary_charge]

  - name: without a fraud score there is no charge
    input: *small
    tools:
      fraud_score: { result: { score: 0.02 }, delay: 4s }
    expect:
      error: timeout
      node: fraud
      calls:
        - { tool: fraud_score, times: 3 }

  - name: 5,000 needs nobody
    input: { amount: 5000.00, card: example }
    expect: { output: *by_primary, approvals: [] }

  - name: a cent more waits for a person
    input: &large { amount: 5000.01, card: example }
    approvals:
      - { decision: approve, after: 4h }
    expect:
      output: *by_primary
      approvals:
        - { tool: primary_charge, args: *large, reason_has: above 5000 }
      calls: [fraud_score, { tool: primary_charge, at: 4h }]

  - name: an approver can lower the amount
    input: *large
    approvals:
      - edit: { amount: 4000, card: example }
    expect:
      calls: [fraud_score, { tool: primary_charge, args_has: { amount: 4000 } }]

  - name: an approver cannot swap in a card that was not scored
    input: *large
    approvals:
      - edit: { amount: 4000, card: another }
    expect:
      output_has: { paid: false, code: denied }
      calls: [fraud_score]

  - name: the fallback needs an approval of its own
    input: *large
    tools:
      primary_charge: { status: 503 }
    approvals: [approve, approve]
    expect:
      output: *by_fallback
      approvals: [charge, fallback]

  - name: a rejected charge is not offered to the fallback
    input: *large
    approvals: [reject]
    expect:
      output_has: { paid: false, code: rejected }
      calls: [fraud_score]

  - name: nor is one that nobody decides
    input: *large
    approvals: [expire]
    expect:
      output_has: { paid: false, code: expired }
      calls: [fraud_score]

  - name: a charge that may have gone through holds everything up
    input: *small
    tools: &silent
      primary_charge: { fail: timeout }
    incidents: [leave]
    expect:
      status: waiting
      incidents:
        - { node: charge, kind: outcome_unknown }
      calls: [fraud_score, primary_charge]

  - name: a person finds that it went through
    input: *small
    tools: *silent
    incidents:
      - { resolution: succeeded, result: { processor: primary, receipt: p-1 } }
    expect:
      output: *by_primary
      calls: [fraud_score, primary_charge]

  - name: a person finds that it did not, so the fallback pays
    input: *small
    tools: *silent
    incidents: [failed]
    expect:
      output: *by_fallback
      calls: [fraud_score, primary_charge, fallback_charge]
