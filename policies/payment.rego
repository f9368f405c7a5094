# Judges every charge, whichever flow or agent makes it.
package countersign

approval_limit := 5000

fraud_limit := 0.8

is_charge if input.tool.name in {"primary_charge", "fallback_charge"}

# What the fraud check has answered for this card. A flow cannot claim a score that it did not get.
scores contains call.result.score if {
	some call in input.history
	call.tool == "fraud_score"
	call.args.card == input.args.card
}

deny contains "the card has not been scored for fraud" if {
	is_charge
	count(scores) == 0
}

deny contains sprintf("the fraud score is %v, and the limit is %v", [score, fraud_limit]) if {
	is_charge
	some score in scores
	score > fraud_limit
}

needs_approval contains sprintf("a charge above %v needs a person", [approval_limit]) if {
	is_charge
	input.args.amount > approval_limit
}
