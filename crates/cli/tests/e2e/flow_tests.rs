//! `countersign test`.

use std::{fs, path::Path};

use tempfile::TempDir;

use crate::harness::*;

/// No secret is set, nothing serves the URLs, and the MCP server would leave a file behind.
const CONFIG: &str = "
[tools.pay]
url = 'https://bank.invalid/pay/{to}'
headers.Authorization = { env = 'BANK_TOKEN' }
[tools.refund]
url = 'https://bank.invalid/refund'
[mcp_servers.crm]
command = ['touch', 'started']
effects = { find = 'read' }
";

const POLICY: &str = r#"package countersign
needs_approval contains "a large payment" if input.args.amount > 100
deny contains "no scope" if { input.sub == "guest"; not "pay" in input.scopes }
"#;

const PAYOUTS: &str = "flow_id: payouts
nodes:
  - { id: start, type: RequestNode }
  - id: each
    type: ForEachNode
    data:
      items: =input.payees
      batch_approval: true
      body:
        nodes:
          - { id: one, type: SubflowNode, data: { flow: pay, input: =item } }
connections:
  - { source: start, target: each }
";

const PAY: &str = "flow_id: pay
nodes:
  - { id: start, type: RequestNode }
  - id: pay
    type: AgenticAdapter
    data: { mcp_capability: pay, args: =input, timeout_ms: 3600000, compensate: { mcp_capability: refund, args: =args } }
connections:
  - { source: start, target: pay }
";

const DUNNING: &str = "flow_id: dunning
nodes:
  - { id: start, type: RequestNode }
  - { id: due, type: WaitNode, data: { until: '2030-01-31T09:00:00Z' } }
  - { id: paid, type: WaitNode, data: { signal: paid, timeout: 1000d } }
  - { id: find, type: AgenticAdapter, data: { mcp_capability: crm__find } }
  - { id: ask, type: ApprovalNode, data: { subject: =nodes.find, choices: [sue, forgive] } }
  - { id: done, type: ResponseNode, data: { value: '=has(nodes.ask) ? nodes.ask.answer : nodes.paid * 1.2' } }
connections:
  - { source: start, target: due }
  - { source: due, target: paid }
  - { source: paid, target: done }
  - { source: paid, target: find, on_error: true }
  - { source: find, target: ask }
  - { source: ask, target: done }
";

fn project(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("policies")).unwrap();
    let flows = [("payouts.yaml", PAYOUTS), ("pay.yaml", PAY), ("dunning.yaml", DUNNING)];
    for (name, text) in [&[("countersign.toml", CONFIG), ("policies/pay.rego", POLICY)], &flows[..], files].concat() {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

async fn cli(folder: &TempDir, args: &[&str]) -> Finished {
    finish(countersign(folder.path(), args), "").await
}

#[track_caller]
fn assert_counts(finished: Finished, passed: usize, failed: usize) -> String {
    let report = finished.exits((failed > 0).into()).stdout;
    assert_eq!(report.lines().last().unwrap(), format!("{passed} passed, {failed} failed"), "{report}");
    report
}

#[tokio::test]
async fn the_tests_of_the_example_flows_and_of_the_starter_pass() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let command = countersign(&repository.join("flows"), &["test"]);
    assert_says(&finish(command, "").await.exits(0).stdout, "payment.test.yaml");

    let folder = TempDir::new().unwrap();
    cli(&folder, &["init"]).await.exits(0);
    assert_counts(cli(&folder, &["test"]).await, 4, 0);
    let flow = folder.path().join("flows/expense.yaml");
    fs::write(&flow, fs::read_to_string(&flow).unwrap().replace("> 100", ">= 100")).unwrap();
    assert_counts(cli(&folder, &["test"]).await, 3, 1);
}

#[tokio::test]
async fn the_examples_in_the_manual_pass() {
    let manual = include_str!("../../../../docs/flow-tests.md");
    let example = |name| manual.split_once(&format!("# {name}\n")).unwrap().1.split_once("```").unwrap().0;
    let files = ["refund.yaml", "refund.test.yaml"].map(|name| (name, example(name)));
    assert_counts(cli(&project(&files), &["test"]).await, 2, 0);
}

#[tokio::test]
async fn years_pass_at_once_with_no_secret_server_or_data_folder() {
    let tests = "
schemas:
  crm__find: { input: { properties: { country: {}, code: {} } }, output: { required: [name] } }
cases:
  - name: an early signal is kept until the wait is reached
    signals: [{ name: paid, data: 100.0 }]
    expect: { output: 120, calls: [] }
  - name: a signal a second before the time-out
    signals: [{ name: paid, data: 5, at: 1029d 23h 59m 59s }]
    expect: { output: 6 }
  - name: no signal, and text that other readers take for a boolean or a number
    input: { country: NO, code: 010, other: 1 }
    tools: { crm__find: { result: { name: x } } }
    approvals: [{ node: ask, answer: sue, after: 6d 23h }]
    expect:
      output: sue
      calls: [{ tool: crm__find, args: { country: 'NO', code: '010' }, at: 1030d }]
      approvals: [{ subject: { name: x } }]
  - name: a later start, and an MCP error
    now: 2031-01-01T00:00:00Z
    tools: { crm__find: { error: nobody } }
    expect: { error: tool_error, message: nobody, calls: [{ tool: crm__find, at: 1000d }] }
  - name: the output schema holds
    tools: { crm__find: { result: {} } }
    expect: { error: bad_result }
";
    let folder = project(&[("dunning.test.yaml", &format!("\u{feff}{}", tests.replace('\n', "\r\n")))]);
    assert_counts(cli(&folder, &["test", ".", "dunning.test.yaml"]).await, 5, 0);
    assert!(!folder.path().join("started").exists() && !folder.path().join(".countersign").exists());
}

#[tokio::test]
async fn batches_subflows_undos_and_callers_meet_the_real_policy_and_parallel_calls_have_no_order() {
    let tests = "
tools:
  pay: { result: paid }
cases:
  - name: parallel calls in any order, with a loose pattern first
    input: { payees: [{ to: a }, { to: b }] }
    tools:
      pay:
        - { args: { to: b }, result: 2 }
        - { args: { to: a }, result: 1, delay: 30m }
    expect:
      output_has: { results: [1, 2] }
      calls: [pay, { tool: pay, args: { to: a } }]
  - name: a struck item
    input: &large { payees: [{ to: a, amount: 200 }, { to: b, amount: 300 }, { to: c, amount: 1 }] }
    approvals: [{ strike: ['each[0]/one/pay'] }]
    expect:
      output: { results: [null, paid, paid], failures: [], skipped: [0] }
      approvals: [{ calls_has: [{ args: { to: a } }, { args: { to: b } }], reason: a large payment }]
      calls_any_order: [{ tool: pay, args_has: { to: b } }, { tool: pay, args_has: { to: c } }]
  - name: an expiry undoes what was paid, at the second try
    input: *large
    tools: { refund: [{ status: 400 }, { result: null }] }
    approvals: [expire]
    incidents: [{ kind: undo_failed, resolution: retry, after: 1h }]
    expect: { error: expired, calls: [pay, { tool: refund, at: 7d }, { tool: refund, at: 7d 1h }] }
  - name: an agent needs a person
    caller: { kind: agent, sub: guest, scopes: [pay] }
    input: &small { payees: [{ to: a }] }
    approvals: [approve]
    expect: { calls: [pay] }
  - { name: no scope, caller: { sub: guest }, input: *small, expect: { error: denied } }
  - { name: another tenant, caller: { tenant: other }, input: *small, expect: { error: unknown_tool } }
  - { name: no part of the path, input: { payees: [{}] }, expect: { error: invalid_arguments } }
";
    assert_counts(cli(&project(&[("payouts.test.yaml", tests)]), &["test"]).await, 7, 0);
}

#[tokio::test]
async fn every_slip_and_mismatch_fails_its_case_with_a_line_and_a_mend() {
    let large = "input: { to: a, amount: 200 }";
    let passes = "expect: { status: completed }";
    let slips = [
        (format!("inptu: 1, {passes}"), "no field \"inptu\"; did you mean \"input\"?"),
        ("input: {}".into(), "this case expects nothing"),
        ("expect: {}".into(), "this case expects nothing"),
        ("expect: { status: complete }".into(), "did you mean \"completed\"?"),
        (format!("tools: {{ pya: {{ result: 1 }} }}, {passes}"), "no tool \"pya\"; did you mean \"pay\"?"),
        ("expect: { calls: [refnud] }".into(), "did you mean \"refund\"?"),
        (format!("tools: {{ pay: {{ receipt: 1 }} }}, {passes}"), "use one of result, status"),
        (format!("tools: {{ pay: {{ status: 200 }} }}, {passes}"), "for a success, write `result`"),
        (format!("tools: {{ pay: [] }}, {passes}"), "with {\"to\":\"a\"} has no stand-in; add `pay: "),
        (format!("tools: {{ pay: [{{ fail: not_sent }}] }}, {passes}"), "this one is used up"),
        (format!("tools: {{ pay: {{ args: {{ to: b }}, result: 1 }} }}, {passes}"), "none here fits"),
        (format!("tools: {{ refund: {{ result: 1 }} }}, {passes}"), "no call to \"refund\" took this stand-in"),
        (format!("{large}, {passes}"), "has no answer; add approve, reject or expire"),
        (format!("{large}, approvals: [{{ node: x, decision: approve }}], {passes}"), "node: expected \"x\""),
        (
            format!("{large}, approvals: [{{ decision: approve, after: 8d }}], {passes}"),
            "the run was over before this was due",
        ),
        (format!("{large}, approvals: [{{ decision: approve, after: 8 }}], {passes}"), "a duration with its unit"),
        (format!("{large}, approvals: [{{ answer: 1 }}], {passes}"), "the run refused this: \"answer\" goes only"),
        (format!("approvals: [approve], {passes}"), "no approval took this answer"),
        (format!("tools: {{ pay: {{ status: 500 }} }}, {passes}"), "has no answer; add succeeded"),
        (format!("incidents: [retry], {passes}"), "no incident took this answer"),
        (format!("signals: [{{ name: go, at: 1h }}], {passes}"), "send it sooner"),
        (format!("{large}, approvals: [reject], expect: {{ calls: [] }}"), "but got \"failed\" (rejected)"),
        ("expect: { output: { id: 7, fees: [1, 3] } }".into(), "output.fees[1]: expected 3, but got 2"),
        (
            "expect: { output: { id: 7 } }".into(),
            "output.fees: not expected, but got [1,2]; add it, or write output_has",
        ),
        ("expect: { output_has: { id: '7' } }".into(), "output.id: expected \"7\", but got 7"),
        ("expect: { output_has: { gone: null } }".into(), "output.gone: expected null, but got nothing"),
        ("expect: { calls: [] }".into(), "call 1 was not expected"),
        ("expect: { calls: [pay, pay] }".into(), "was expected, but never came"),
        ("expect: { calls: [{ tool: pay, args: { to: b } }] }".into(), "args.to: expected \"b\", but got \"a\""),
        (
            "tools: { pay: [{ fail: not_sent }, { result: 1 }] }, expect: { calls: [pay, { tool: pay, at: 1h }] }"
                .into(),
            "at: expected \"1h\", but got \"0s\"",
        ),
        (
            format!(
                "{large}, approvals: [{{ edit: {{ to: b, amount: 300 }} }}, {{ decision: approve }}], expect: {{ approvals: [pay] }}"
            ),
            "approval 2 was not expected",
        ),
    ];
    let mut tests = "tools: { pay: { result: { id: 7, fees: [1, 2] } } }\ncases:\n".to_owned();
    for (case, _) in &slips {
        let input = if case.contains("input") { "" } else { "input: { to: a }, " };
        tests += &format!("  - {{ name: slip, {input}{case} }}\n");
    }
    tests += &format!("  - {{ name: sound, input: {{ to: a }}, {passes} }}\n");

    let report = assert_counts(cli(&project(&[("pay.test.yaml", &tests)]), &["test"]).await, 1, slips.len());
    for (line, (_, message)) in (3..).zip(slips) {
        let lines = report.lines().filter(|it| it.contains(&format!("pay.test.yaml:{line}: ")));
        assert_says(&lines.collect::<String>(), message);
    }
}

#[tokio::test]
async fn calls_that_follow_each_other_must_be_listed_in_order() {
    let tests = "
tools: { pay: { result: 1 } }
cases:
  - name: the held call comes second
    input: { payees: [{ to: a, amount: 200 }, { to: b }] }
    approvals: [approve]
    expect:
      calls: [{ tool: pay, args_has: { to: a } }, { tool: pay, args_has: { to: b } }]
";
    let report = assert_counts(cli(&project(&[("payouts.test.yaml", tests)]), &["test"]).await, 0, 1);
    assert_says(&report, "payouts.test.yaml:8: the calls came in another order");
}

#[tokio::test]
async fn a_file_that_tests_nothing_fails_and_no_test_is_taken_for_a_flow() {
    let case = "cases: [{ name: x, expect: { status: completed } }]";
    let folder = project(&[]);
    assert_says(&assert_counts(cli(&folder, &["test"]).await, 0, 1), "no flow test found");
    assert_counts(cli(&folder, &["test", "pay.yaml", "gone.test.yaml"]).await, 0, 2);

    let folder = project(&[
        ("countersign.toml", ""),
        ("a.test.yaml", "cases: []"),
        ("b.test.yaml", case),
        ("c.test.yaml", "cases:\n  - [\n"),
        ("pay.test.yaml", case),
        ("dunning.yaml", &PAYOUTS.replace("flow: pay", "flow: gone")),
        ("dunning.test.yaml", case),
    ]);
    let report = assert_counts(cli(&folder, &["test"]).await, 0, 5);
    for part in ["a.test.yaml:1: ", "there is no b.yaml", "c.test.yaml:", "pay.yaml:6: ", "the subflow \"gone\""] {
        assert_says(&report, part);
    }
    assert!(!cli(&folder, &["check", "."]).await.stdout.contains(".test.yaml"));
    assert_says(&cli(&folder, &["check", "payouts.yaml", "b.test.yaml"]).await.exits(0).stdout, "countersign test");
    assert_says(&cli(&folder, &["run", "b.test.yaml"]).await.exits(1).stderr, "countersign test");
}
