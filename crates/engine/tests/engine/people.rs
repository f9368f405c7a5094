use countersign_data::Fate;
use countersign_engine::{Action, Decision, Event, Resolution, WithDecision};
use serde_json::{Value, json};

use crate::bench::Bench;

fn held() -> Bench {
    Bench::start("pay Call {args: =input, expires_in: 1m}\n start > pay", json!({"amount": 6000}))
}

fn edit(bench: &mut Bench, number: u32, amount: u32) {
    let data = WithDecision { args: Some(json!({"amount": amount}).into()), ..WithDecision::default() };
    bench.command(Action::Decide(Decision { data, ..bench.decision(number, true) })).unwrap();
}

#[test]
fn the_first_decision_wins_a_repeat_returns_it_and_a_contrary_one_is_refused_on_record() {
    let mut bench = held();
    bench.crash();
    assert!(bench.sent.is_empty());
    assert_eq!(bench.command_by("first", Action::Decide(bench.decision(1, true))), Ok("first".into()));
    assert_eq!(bench.decide(1, true), Ok("first".into()));
    assert_eq!(bench.decide(1, false), Err("already_decided".into()));
    assert!(matches!(bench.events.last(), Some(Event::CommandRefused { .. })));
    assert_eq!(bench.calls(), ["pay"]);
}

#[test]
fn a_wrong_digest_or_approval_leaves_everything_pending() {
    let mut bench = held();
    let right = bench.decision(1, true);
    assert_eq!(
        bench.command(Action::Decide(Decision { digest: "0".repeat(64), ..right.clone() })),
        Err("digest_mismatch".into())
    );
    assert_eq!(bench.command(Action::Decide(Decision { approval: "r-a2".into(), ..right })), Err("not_found".into()));
    assert!(bench.approval(1).is_some() && bench.sent.is_empty());
}

#[test]
fn edited_arguments_are_judged_again() {
    let [mut small, mut large, mut huge] = [held(), held(), held()];
    edit(&mut small, 1, 10);
    assert_eq!(small.sent, [("pay".to_owned(), json!({"amount": 10}))]);
    edit(&mut huge, 1, 2_000_000);
    assert_eq!(huge.error(), "denied");
    edit(&mut large, 1, 7000);
    assert!(large.sent.is_empty() && large.approval(2).unwrap().calls[0].args["amount"] == 7000);
    edit(&mut large, 2, 7000);
    assert_eq!(large.sent[0].1["amount"], 7000);
}

#[test]
fn an_approval_cannot_be_given_after_its_time_even_if_no_timer_has_fired() {
    let mut bench = held();
    bench.now.0 += 60_000;
    assert_eq!(bench.decide(1, true), Err("approval_expired".into()));
    assert_eq!((bench.error(), bench.sent.len()), ("expired", 0));
}

#[test]
fn an_approval_covers_an_attempt_that_was_not_sent_but_not_one_that_was_lost() {
    let mut bench = held();
    bench.decide(1, true).unwrap();
    bench.fail("pay", Fate::NotSent);
    bench.pass(1000);
    bench.fail("pay", Fate::Unknown);
    bench.resolve(1, Resolution::Retry, None).unwrap();
    assert!(bench.calls() == ["pay", "pay"] && bench.approval(2).is_some());
}

#[test]
fn two_questions_in_a_row_run_only_the_chosen_branches() {
    let text = "before Call\n q1 Approval\n y1 Transform {value: y}\n n1 Transform {value: n}\n q2 Approval
        y2 Transform {value: y}\n n2 Transform {value: n}\n done Response {value: '=[has(nodes.y1), has(nodes.n1), has(nodes.y2), has(nodes.n2)]'}
        start > before > q1 > y1 > q2 > y2 > done\n q1 > n1 {on_error: true}\n n1 > q2\n q2 > n2 {on_error: true}\n n2 > done";
    for (first, second) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut bench = Bench::start(text, json!({}));
        bench.succeed("before", json!(1));
        bench.decide(1, first).unwrap();
        bench.crash();
        bench.decide(2, second).unwrap();
        assert_eq!((bench.output(), bench.calls()), (json!([first, !first, second, !second]), vec!["before"]));
    }
}

#[test]
fn an_answer_must_be_one_of_the_choices_and_authorises_no_call() {
    let text = "q Approval {subject: =input, choices: [keep, pay]}\n pay Call {args: {amount: 6000, q: =nodes.q}}\n start > q > pay";
    let mut bench = Bench::start(text, json!({"order": 1}));
    let mut answer = |answer: Option<Value>| {
        let data = WithDecision { answer: answer.map(Into::into), comment: Some("fine".into()), args: None };
        bench.command(Action::Decide(Decision { data, ..bench.decision(1, true) }))
    };
    assert_eq!(
        [answer(None), answer(Some(json!("other")))],
        [Err("invalid_answer".into()), Err("invalid_answer".into())]
    );
    answer(Some(json!("pay"))).unwrap();
    let expected = json!({"answer": "pay", "by": "person", "comment": "fine", "subject": {"order": 1}});
    assert!(bench.sent.is_empty() && bench.approval(2).unwrap().calls[0].args["q"] == expected);
}
