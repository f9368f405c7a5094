# With no rule, a published flow's calls go ahead, and an agent's wait for a person unless the tool only reads.
package countersign

# needs_approval contains "an amount above 1,000 needs a person" if input.args.amount > 1000
