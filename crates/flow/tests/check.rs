use countersign_data::{Document, Schema};
use countersign_flow::{Catalog, Report, check};
use serde_json::json;

fn report(text: &str) -> Report {
    let charge = json!({"type": "object", "required": ["amount"], "properties": {"amount": {"type": "number"}}});
    let tools = [("charge".to_owned(), Some(Schema::new(charge).unwrap())), ("ping".to_owned(), None)];
    let catalog = Catalog { tools: tools.into(), flows: Some(["child".to_owned()].into()) };
    check(&Document::parse(text.as_bytes()).unwrap(), &catalog)
}

/// The problems of a flow that has a start, these nodes and these connections, as `code: message`.
fn problems(nodes: &str, connections: &str) -> Vec<String> {
    let text = format!("flow_id: f\nnodes: [{{id: start, type: RequestNode}}, {nodes}]\nconnections: [{connections}]");
    report(&text).problems.iter().map(|problem| format!("{}: {problem}", problem.code)).collect()
}

#[track_caller]
fn assert_one(found: Vec<String>, code: &str, words: &str) {
    assert!(found.len() == 1 && found[0].starts_with(code) && found[0].contains(words), "{found:#?}");
}

fn value(id: &str, value: &str) -> String {
    format!("{{id: {id}, type: TransformNode, data: {{value: '{value}'}}}}")
}

fn links(pairs: &str) -> String {
    let link =
        |pair: &str| pair.split_once('>').map(|(source, target)| format!("{{source: {source}, target: {target}}}"));
    pairs.split(' ').filter_map(link).collect::<Vec<_>>().join(", ")
}

#[test]
fn every_problem_is_found_in_one_pass_with_its_line_and_a_mend() {
    let found = report(
        "flow_id: refund
nodes:
  - { id: start, type: RequestNode }
  - { id: pay, type: AgenticAdapter, data: { mcp_capability: chrage, args: {} } }
  - { id: note, type: TransfromNode }
  - { id: sum, type: TransformNode, data: { value: =1 + } }
  - { id: early, type: TransformNode, data: { value: =nodes.done } }
  - { id: island, type: SwitchNode }
  - { id: done, type: ResponseNode, data: { valeu: 1 } }
  - { id: a, type: SwitchNode }
  - { id: b, type: SwitchNode }
connections:
  - { source: start, target: pay }
  - { source: pay, target: note }
  - { source: note, target: sum }
  - { source: sum, target: early }
  - { source: early, target: dnoe }
  - { source: start, target: a }
  - { source: a, target: b }
  - { source: b, target: a }
",
    );
    let expected = [
        (4, "unknown_tool", "did you mean \"charge\"?"),
        (5, "unknown_node_type", "did you mean \"TransformNode\"?"),
        (6, "bad_expression", "node \"sum\""),
        (7, "node_not_run", "connect \"done\" to it"),
        (8, "unreachable_node", "\"island\""),
        (9, "unknown_field", "did you mean \"value\"?"),
        (17, "unknown_node", "did you mean \"done\"?"),
        (20, "cycle", "a → b → a"),
    ];
    assert_eq!(found.problems.len(), expected.len(), "{:#?}", found.problems);
    for (problem, (line, code, words)) in found.problems.iter().zip(expected) {
        assert!((problem.line, problem.code) == (line, code) && problem.message.contains(words), "{problem:?}");
    }
}

#[test]
fn a_cycle_hides_no_unknown_name_in_it_or_after_it() {
    let nodes = [value("a", "=inptu.x"), value("b", "=nodes.a"), value("after", "=nodes.b + nodes.gone")].join(", ");
    let found = problems(&nodes, &(links("start>a a>b b>a") + ", {source: b, target: after, when: =erors.a}"));
    assert_eq!(found.len(), 4, "{found:#?}");
    for words in ["form a cycle", "variable \"inptu\"", "variable \"erors\"", "nodes.gone, but there is no such node"] {
        assert!(found.iter().any(|problem| problem.contains(words)), "{words}: {found:#?}");
    }
}

#[test]
fn a_parallel_branch_cannot_be_read_until_the_join() {
    let nodes = [value("a", "1"), value("b", "=nodes.a"), value("join", "=nodes.a + nodes.b")].join(", ");
    assert_one(problems(&nodes, &links("start>a start>b a>join b>join")), "node_not_run", "node \"b\" reads nodes.a");
}

#[test]
fn an_error_is_readable_only_past_an_error_connection_and_an_output_only_past_another() {
    let failing = |reads: &str| [value("a", "1"), value("b", reads)].join(", ");
    let on_error = links("start>a") + ", {source: a, target: b, on_error: true}";
    assert_eq!(problems(&failing("=errors.a.code"), &on_error), [""; 0]);
    assert_one(problems(&failing("=nodes.a"), &on_error), "node_not_run", "read errors.a");
    assert_one(problems(&failing("=errors.a"), &links("start>a a>b")), "node_not_run", "on_error");
}

#[test]
fn a_loop_may_read_its_earlier_pass() {
    let nodes = [value("a", "=has(nodes.b) ? nodes.b : 0"), value("b", "=nodes.a + 1")].join(", ");
    assert_eq!(problems(&nodes, &(links("start>a a>b") + ", {source: b, target: a, max_passes: 3}")), [""; 0]);
    assert_one(
        problems(&value("a", "1"), "{source: start, target: a}, {source: start, target: a, max_passes: 2}"),
        "bad_loop",
        "lead back",
    );
}

#[test]
fn slips_in_names_are_mended() {
    assert_one(problems(&value("a", "=inptu.x"), &links("start>a")), "unknown_variable", "\"input\"");
    assert_one(problems(&value("a", "=start.x"), &links("start>a")), "unknown_variable", "nodes.start");
    assert_one(problems(&value("a", "=item"), &links("start>a")), "unknown_variable", "\"item\"");
    let nodes = [value("get-rate", "1"), value("b", "=nodes.get-1")].join(", ");
    assert_one(problems(&nodes, &links("start>get-rate get-rate>b")), "unknown_node", "nodes[\"get-rate\"]");
    assert_one(
        problems("{id: s, type: SubflowNode, data: {flow: chlid}}", &links("start>s")),
        "unknown_flow",
        "\"child\"",
    );
}

#[test]
fn a_condition_that_is_not_an_expression_is_refused() {
    for when in ["input.amount > 0", "", "1"] {
        assert_one(
            problems(&value("a", "1"), &format!("{{source: start, target: a, when: {when} }}")),
            "bad_field",
            "when",
        );
    }
}

#[test]
fn arguments_are_checked_against_the_tool() {
    let call = |data: &str| problems(&format!("{{id: c, type: AgenticAdapter, data: {{{data}}}}}"), &links("start>c"));
    assert_eq!(call("mcp_capability: charge"), [""; 0]);
    assert_one(call("mcp_capability: ping"), "bad_arguments", "add \"args\"");
    assert_one(call("mcp_capability: charge, args: {amuont: =input.a}"), "bad_arguments", "\"amount\"");
    assert_one(call("mcp_capability: charge, args: {amount: '5'}"), "bad_arguments", "schema");
    assert_one(call("mcp_capability: =input.tool"), "bad_field", "write its value");
    assert_one(call("mcp_capability: charge, expires_in: 30"), "bad_field", "unit");
    assert_one(
        call("mcp_capability: charge, compensate: {mcp_capability: pnig, args: {id: =result.id}}"),
        "unknown_tool",
        "ping",
    );
}

#[test]
fn a_failover_group_is_printed_in_order_and_a_tie_is_refused() {
    let member = |id: &str, priority: u8| {
        format!("{{id: {id}, type: AgenticAdapter, data: {{mcp_capability: charge, priority: {priority}}}}}")
    };
    let flow = |second: u8| [member("spare", second), member("main", 1)].join(", ");
    let text = format!(
        "flow_id: f\nnodes: [{{id: start, type: RequestNode}}, {}]\nconnections: [{}]",
        flow(2),
        links("start>spare start>main")
    );
    assert_eq!(report(&text).notes, ["failover group: main, then spare"]);
    assert_one(problems(&flow(1), &links("start>spare start>main")), "bad_failover", "same source and priority");
}

#[test]
fn a_body_sees_its_item_and_the_outside_but_not_the_other_way() {
    let each = format!(
        "{{id: each, type: ForEachNode, data: {{items: [1], body: {{nodes: [{}]}}}}}}",
        value("in", "=[item, index, nodes.start]")
    );
    assert_eq!(problems(&each, &links("start>each")), [""; 0]);
    let nodes = [each, value("after", "=nodes[\"in\"]")].join(", ");
    assert_one(problems(&nodes, &links("start>each each>after")), "node_not_run", "inside a ForEachNode");
}

#[test]
fn connections_that_can_never_be_taken_are_refused() {
    let nodes = ["{id: s, type: SwitchNode}".to_owned(), value("a", "1"), value("b", "1")].join(", ");
    assert_one(problems(&nodes, &links("start>s s>a s>b")), "bad_connection", "always holds");
    let nodes = ["{id: r, type: ResponseNode}".to_owned(), value("a", "1")].join(", ");
    assert_one(problems(&nodes, &links("start>r r>a")), "bad_connection", "ends its branch");
}

#[test]
fn a_flow_past_the_limit_of_nodes_is_refused_by_that_limit_alone() {
    let nodes: Vec<_> = (0..10_001).map(|n| json!({"id": format!("n{n}"), "type": "SwitchNode"})).collect();
    let found = report(&json!({"flow_id": "f", "nodes": nodes}).to_string()).problems;
    assert!(found.len() == 1 && found[0].message.contains("10000 nodes"), "{found:?}");
}

#[test]
fn documents_of_the_wrong_shape_give_problems_and_no_panic() {
    for text in
        ["[]", "1", "{}", "nodes: 1", "nodes: [1, null, {}, {id: 1}, {id: a, type: 2, data: 3}]\nconnections: [1, {}]"]
    {
        assert!(!report(text).problems.is_empty(), "{text}");
    }
}

#[test]
fn a_call_whose_spent_loop_would_take_its_error_branch_is_pointed_out() {
    let notes = |condition: &str| {
        let call = "{id: c, type: AgenticAdapter, data: {mcp_capability: charge}}";
        let edges =
            format!("{{source: c, target: c, max_passes: 2}}, {{source: c, target: a, on_error: true{condition}}}");
        let nodes = format!("{{id: start, type: RequestNode}}, {call}, {}", value("a", "1"));
        report(&format!("flow_id: f\nnodes: [{nodes}]\nconnections: [{}, {edges}]", links("start>c"))).notes
    };
    assert!(notes("")[0].contains("errors.c.code") && notes(", when: =errors.c.code == 'refused'").is_empty());
}
