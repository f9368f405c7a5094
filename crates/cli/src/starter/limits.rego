# Judges every tool call on its exact arguments. Where no rule speaks, a published flow's calls go ahead,
# and a call that an agent asks for waits for a person unless its tool only reads.
package countersign

needs_approval contains "an amount above 1,000 needs a person" if {
	input.tool.effect != "read"
	input.args.amount > 1000
}

deny contains "no call may move more than 100,000" if {
	input.tool.effect != "read"
	input.args.amount > 100000
}
