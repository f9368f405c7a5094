//! Large honest work passes; what would take unbounded time, memory or stack is stopped.

use countersign_data::{MAX_BYTES, MAX_DEPTH};
use serde_json::{Value, json};

use super::{super::functions, Run};

#[test]
fn work_on_a_hundred_thousand_items_passes() {
    let items: Value = (0..100_000).map(|n| json!({"id": format!("k{}", n * 7919 % 100_000), "n": n})).collect();
    Run::with_input(items).gives(
        r#"
        input.filter(i, i.n % 2 == 0).map(i, decimal(i.n) * 0.01).sum() => 24999500
        input.map(i, {"id": i.id, "share": i.n / size(input)}).sortBy(i, i.id)[0].id => "k0"
        size(input.map(i, i.id).distinct().filter(id, id.matches("^k[0-9]{5}$")).join(",")) => 629999
        input.exists(i, i.absent || i.n == 99999) => true
        "#,
    );
}

/// `start`, put through `step` again and again.
fn repeated(start: &str, step: &str, times: usize) -> String {
    format!("[{start}]{}[0]", format!(".map(x, {step})").repeat(times))
}

#[test]
fn blow_ups_stop_at_a_limit_that_no_operator_overlooks() {
    let shared = repeated("1", "[x, x]", 60);
    let cases = [
        ("cel.bind(l, lists.range(1000), l.all(a, l.all(b, l.all(c, true))))".to_owned(), "10 million steps"),
        (format!("{} == ''", repeated("'x'", "x + x", 60)), "64 MiB"),
        (format!("{} == []", repeated("[1]", "x + x", 60)), "64 MiB"),
        ("input.replace('', input) == ''".to_owned(), "64 MiB"),
        ("lists.range(1000).map(n, input).join() == ''".to_owned(), "64 MiB"),
        ("lists.range(1e15) == []".to_owned(), "64 MiB"),
        ("input.matches('(x|y)*x(x|y){900}z')".to_owned(), "10 million steps"),
        ("lists.range(1000).exists(n, input.contains('y'))".to_owned(), "10 million steps"),
        (format!("{shared}.flatten(99) == []"), "64 MiB"),
        (format!("cel.bind(s, {shared}, s == s)"), "10 million steps"),
        (format!("json.encode({}) == ''", repeated("input", "[x, x]", 60)), "4 MiB"),
        (format!("{} == 1", repeated("1", "[[x]]", 40)), "64 levels"),
    ];
    let table = cases.map(|(source, limit)| format!("{source} || true => {limit}"));
    Run::with_input("x".repeat(1 << 20).into()).fails(&table.join("\n"));
}

#[test]
fn a_result_may_be_exactly_as_large_and_as_deep_as_any_run_data() {
    let sized = |extra: usize| Run::with_input(("\n".repeat((MAX_BYTES - 8) / 2) + &"x".repeat(extra)).into());
    assert!(sized(0).evaluate(json!({"a": "=input"})).is_ok());
    assert!(sized(1).evaluate(json!({"a": "=input"})).unwrap_err().contains("limit of 4 MiB"));
    assert!(sized(0).evaluate(json!({"a": "=[input, input, input]"})).unwrap_err().starts_with("field \"a[2]\""));

    let deep = Run::with_input((0..MAX_DEPTH).fold(json!(1), |inner, _| json!([inner])));
    assert!(deep.evaluate("=input").is_ok());
    assert!(deep.evaluate(json!({"a": "=input"})).unwrap_err().contains("64 levels"));
}

#[test]
fn every_shape_of_deep_expression_is_refused_before_it_outgrows_half_a_threads_stack() {
    let shapes = [
        ("", " + 1", 200),
        ("false ? 0 : ", "", 200),
        ("", ".?a", 200),
        ("", "[0]", 200),
        ("", ".dyn()", 100),
        ("", ".map(x, true, x)", 100),
        ("", ".optMap(x, x)", 100),
        ("[1].map(x, ", ")", 30),
        ("[1].transformMapEntry(i, x, ", ")", 30),
        ("{'a': ", "}", 30),
        ("true ? false || true && 1 == 1 + 1 * -(", ") : 0", 30),
    ];
    let grow = move || {
        for (before, after, least) in shapes {
            let outcome = |times| Run::sample().evaluate(format!("={}1{}", before.repeat(times), after.repeat(times)));
            let refused = |times: &usize| outcome(*times).is_err_and(|message| message.contains("the limit of"));
            let most = (0..1000).collect::<Vec<_>>().partition_point(|times| !refused(times));
            assert!((least..1000).contains(&most) && refused(&100_000), "{before}1{after}: {most}");
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(grow).unwrap().join().unwrap();
    assert_eq!(Run::sample().evaluate(format!("={}true", "input.amount == 1 || ".repeat(1000))), Ok(json!(true)));
}

#[test]
fn odd_arguments_and_garbled_text_give_a_value_or_an_error_that_quotes_no_data() {
    let values = "0;-1;2;0.5;1e300;-1e-300;input.max;input.min;decimal('79228162514264337593543950335');decimal('-0.1');'';\
                  'é☕';input.secret;b'\\xff';null;true;[];[1, 'a'];input.items;{};nodes;now();duration('-9999y');input.?no;int";
    let values: Vec<_> = values.split(';').collect();
    let signs: Vec<_> =
        "+ - * / % == < in && ? : . .? , ( ) [ ] { } ! ' \" \\ ` é 0x 1e r' // has( .map(x,".split(' ').collect();
    let mut seed = 1_u64;
    let mut pick = |from: &[&'static str]| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        from[(seed >> 33) as usize % from.len()]
    };
    let mut sources = Vec::new();
    for function in functions::all().filter(|function| function.name() != "lists.range") {
        for count in (1..=4).filter(|count| function.takes(*count)).flat_map(|count| [count; 100]) {
            let args: Vec<_> = (0..count).map(|_| pick(&values)).collect();
            sources.push(format!("={}({})", function.name(), args.join(", ")));
        }
    }
    for a in &values {
        sources.extend(values.iter().flat_map(|b| signs[..8].iter().map(move |sign| format!("={a} {sign} {b}"))));
    }
    sources.extend(
        (0..5000)
            .map(|_| format!("={}{}{}{}{}", pick(&signs), pick(&values), pick(&signs), pick(&signs), pick(&values))),
    );
    let run = Run::sample();
    for source in sources {
        assert!(!run.evaluate(source.as_str()).is_err_and(|message| message.contains("hunter2")), "{source}");
    }
}
