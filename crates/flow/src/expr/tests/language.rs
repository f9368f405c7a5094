//! What each operator, macro and function gives.

use super::{super::functions, super::lower::MACROS, Run};

#[test]
fn there_is_one_number_type() {
    Run::sample().gives(
        r#"
        [input.amount * 1.2, input.float * 1.2, input.amount + 1, input.float + 1] => [120, 120, 101, 101]
        [input.amount == input.float, 1 == 1u, [1] == [1.0], 1.0 in [1], 1 < 1.5, -1 > -1.5] => [true, true, true, true, true, true]
        [7 / 2, 6 / 2, int(7 / 2), int(-7 / 2), 7 % 2, -7 % 2, 7.5 % 2, 1u - 2u, 0.5 + 0.5, -0.0] => [3.5, 3, 3, -3, 1, -1, 1.5, -1, 1, 0]
        [type(1) == int, type(1) == double, type(1.5) == number, type("") == string, type(null) == null_type] => [true, true, true, true, true]
        [int("12"), uint(3.9), double("1e3"), double("0.5"), string(100.0), string(0.5)] => [12, 3, 1000, 0.5, "100", "0.5"]
        [input.text == 40000, input.nothing == null, input.nothing != 0, bool("true"), dyn(1)] => [false, true, true, true, 1]
        6.02e23 * 2 => 1.204e24
        [math.round(2.5), math.round(-2.5), (2.675).round(2), (2.5).roundHalfEven(), round(7, 2)] => [3, -3, 2.68, 2, 7]
        [math.floor(-1.5), math.ceil(1.2), math.trunc(-1.7), math.ceil(1e-40), math.floor(0.29, 2)] => [-2, 2, -1, 1, 0.29]
        [math.abs(-2), math.abs(-0.5), math.sign(-0.1), math.sqrt(16)] => [2, 0.5, -1, 4]
        [math.greatest(1, 2.5), math.least([3, 1]), [1, 3].max(), min("b", "a"), [1, 2.5].sum(), sum([])] => [2.5, 1, 3, "a", 3.5, 0]
        "#,
    );
}

#[test]
fn integers_of_64_bits_are_exact_or_an_error() {
    let run = Run::sample();
    run.gives(
        r#"
        [input.big + 2, input.big * 1.0, input.big / 3, input.big % 10] => [9007199254740995, 9007199254740993, 3002399751580331, 3]
        [input.max - 1, -input.min, input.max + input.min] => [18446744073709551614, 9223372036854775808, 9223372036854775807]
        [input.max == 18446744073709551615, input.big == 9007199254740993.0, input.min == -9223372036854775808] => [true, true, true]
        [input.big == 9007199254740992, input.max < 1.8446744073709552e19, 1e18 == 1000000000000000000] => [false, true, true]
        [double(input.big), int("18446744073709551615"), int(1e18)] => [9007199254740993, 18446744073709551615, 1000000000000000000]
        [1e18 + 1, 1e18 * 1e18] => [1000000000000000001, 1e36]
        string(decimal(input.big) / 2) => "4503599627370496.5"
        "#,
    );
    run.fails(
        r#"
        input.max + 1 => does not fit in 64 bits
        input.min - 1 => does not fit in 64 bits
        input.max * input.max => does not fit in 64 bits
        [input.max, 1].sum() => does not fit in 64 bits
        decimal(input.max) + 1 => does not fit in 64 bits
        int(1e300) => does not fit in 64 bits
        18446744073709551616 => does not fit in 64 bits
        input.big * 0.5 => use decimal()
        input.big / 2 => use decimal()
        9007199254740991 * 1.5 => use decimal()
        1 / 0 => division by zero
        1.5 % 0.0 => division by zero
        1 / decimal("0.00") => division by zero
        1e308 * 10 => out of range
        math.sqrt(-1) => out of range
        uint(-1) => negative
        double("NaN") => not a number
        input.text > 5000 => cannot order a string and a number
        input.nothing < 1 => cannot order null and a number
        "n" + 1 => cannot add a string and a number; convert one with string()
        "#,
    );
}

#[test]
fn decimals_count_money_exactly() {
    let run = Run::sample();
    run.gives(
        r#"
        [decimal(0.1) + decimal(0.2) == 0.3, 0.1 + 0.2 == 0.3, 0.1 + decimal("0.2")] => [true, false, 0.3]
        [decimal("5000.00") > 5000, decimal("5000.01") > 5000, 5000.01 > decimal(5000), decimal("5000.00") == 5000] => [false, true, true, true]
        [decimal(input.price) * 3, (decimal(10) / 3).round(2), decimal("2.50") * 2, -decimal("0.10")] => [59.97, 3.33, 5, -0.1]
        [string(decimal(5).round(2)), string(decimal("-0.001").round(2)), string(decimal("0.125").roundHalfEven(2))] => ["5.00", "0.00", "0.12"]
        [0.1, 0.1, 0.1].map(x, decimal(x)).sum() => 0.3
        [decimal(1) < 1e300, decimal(1) > -1e300, decimal(0) < 1e-40, double(decimal(1) / 3)] => [true, true, true, 0.3333333333333333]
        [1, decimal("1.0"), 0.5, decimal("0.50")].distinct() => [1, 0.5]
        "#,
    );
    run.fails(
        r#"
        decimal(10) / 3 => use .round(places) or string()
        decimal("12345678901234567.89") => use .round(places) or string()
        decimal("1,50") => not a number like 1234.50
        decimal(input.secret) => not a number like 1234.50
        decimal(input.max) * input.max => 28 digits
        decimal(1).round(29) => out of range
        "#,
    );
}

#[test]
fn a_deciding_operand_outweighs_an_error_on_either_side() {
    let run = Run::sample();
    run.gives(
        r#"
        [input.no || true, true || input.no, input.no && false, false && 1 / 0 > 1, 1 || true] => [true, true, false, false, true]
        [input.items.exists(i, i.gift), [0, 1].all(n, 1 / n > 5), true ? 1 : input.no, !false] => [true, false, 1, true]
        "#,
    );
    run.fails(
        r#"
        input.no || false => has no field "no"
        true && 1 => expected true or false, got a number
        input.items.all(i, i.gift) => i has no field "gift"
        [0, 1].exists_one(n, 1 / n == 1) => division by zero
        input.nothing ? 1 : 2 => got null
        "#,
    );
}

#[test]
fn absent_fields_can_be_tested_and_defaulted() {
    let run = Run::sample();
    run.gives(
        r#"
        [has(input.amount), has(input.no), has(input.nothing), has(input.nothing.a), has(input.?no.a)] => [true, false, true, false, false]
        [has(nodes.pay), has(nodes.ship), "pay" in nodes, "ship" in errors, "amount" in input] => [true, false, true, true, true]
        [nodes.pay.fee, nodes["fraud-check"].score, nodes.`fraud-check`.score, errors.ship.code] => [2, 0.25, 0.25, "timeout"]
        [nodes.?ship.id.orValue(0), nodes.?pay.fee.orValue(input.no), input.items[?9].sku.orValue("-")] => [0, 2, "-"]
        [input.?no.or(input.?amount).value(), input.?no.hasValue(), input.?nothing.orValue(1)] => [100, false, null]
        [input.?amount.optMap(a, a + 1), input.?no.optMap(a, a + 1), input.?status.optFlatMap(s, s[?404])] => [101, null, "missing"]
        [optional.ofNonZeroValue(input.nothing).orValue(1), optional.of(1) == optional.none()] => [1, false]
        [[?input.?no, ?input.?amount], {?"a": input.?no, "b": input.?no, ?"c": input.?amount}] => [[100], {"c": 100}]
        [nodes.keys(), size(errors), [1].map(nodes, nodes)] => [["fraud-check", "pay"], 1, [1]]
        [input.status[404], {1: "a"}[1.0], input.items[1.0].sku, [].first(), [1, 2].last()] => ["missing", "a", "a", null, 2]
        "#,
    );
    run.fails(
        r#"
        input.amuont => input has no field "amuont"; did you mean "amount"?
        input.items[0].skuu => input.items[0] has no field "skuu"; did you mean "sku"?
        nodes.pya.fee => nodes.pya is absent: that node was skipped, failed or has not run; did you mean "pay"?
        errors.pay => errors.pay is absent: that node has not failed
        input.nothing.a => input.nothing is null, which has no field "a"
        input.items.sku => input.items is a list, which has no field "sku"
        input.items[3] => no item at that index
        input.items[-1] => no item at that index
        input.items[0.5] => expected a whole number
        input[input.secret] => input has no such key
        nodes[input.secret] => nodes has no such key
        item => there is no variable "item"
        input.?amount != 1 => unwrap it with .orValue()
        input.?no.value() => the optional is empty
        "#,
    );
}

#[test]
fn macros_and_list_functions_keep_order() {
    let run = Run::sample();
    run.gives(
        r#"
        [input.items.map(i, i.n), input.items.map(i, i.n < 5, i.sku), [1, 2, 3].filter(n, n != 2)] => [[2, 5, 2], ["b", "c"], [1, 3]]
        [[].all(n, false), [].exists(n, true), [1, 2].exists_one(n, n > 1), [2, 2].existsOne(n, n > 1)] => [true, false, true, false]
        [1, 2].map(x, [10].map(y, [x].map(x, x + y))) => [[[11]], [[12]]]
        [{"b": 1, "a": 2}.map(k, k), {"b": 1, "a": 2}.values(), {"a": 1}.all(k, v, v == 1), [5].exists(i, v, i == 0)] => [["b", "a"], [1, 2], true, true]
        [["a", "b"].transformList(i, v, i > 0, [i, v]), {"a": 1}.transformMap(k, v, v + 1)] => [[[1, "b"]], {"a": 2}]
        input.items.transformMapEntry(i, v, {v.sku: v.n}) => {"b": 2, "a": 5, "c": 2}
        cel.bind(a, 2, cel.bind(b, a * a, [a, b])) => [2, 4]
        [input.items.sortBy(i, i.n).map(i, i.sku), [2, 0.5, decimal(1)].sort(), [1, 2].reverse()] => [["b", "c", "a"], [0.5, 1, 2], [2, 1]]
        [[1, [2, [3]]].flatten(), [1, [2, [3]]].flatten(9), [1, 2, 3].slice(1, 2), [1, 2].slice(2), lists.range(3)] => [[1, 2, [3]], [1, 2, 3], [2], [], [0, 1, 2]]
        [{"a": 1, "b": 2}, {"b": 2, "a": 1.0}, "a", null, "a", [1], [1]].distinct() => [{"a": 1, "b": 2}, "a", null, [1]]
        [[1] + [2], [1, 2, 1].indexOf(1, 1), [1, 2, 1].lastIndexOf(1), [1].indexOf(2), [1].contains(1)] => [[1, 2], 2, 2, -1, true]
        [sets.contains([1, 2], [2]), sets.contains([2], [1, 2]), sets.intersects([1], [2]), sets.equivalent([1, 1], [1])] => [true, false, false, true]
        [{"a": 1, "b": 1}.merge({"a": 2, "c": 3}), {"a": 1} == {"a": 1, "b": 2}] => [{"a": 2, "b": 1, "c": 3}, false]
        "#,
    );
    run.fails(
        r#"
        [1, "a"].sort() => cannot order a number and a string
        [].max() => the list is empty
        ["a"].sum() => expected numbers, got a string
        [1].slice(1, 0) => out of range
        input.amount.map(x, x) => expected a list or a map to loop over
        {input.secret: 1, input.secret: 2} => the same key twice
        "#,
    );
}

#[test]
fn strings_are_counted_in_characters() {
    let run = Run::sample();
    run.gives(
        r#"
        [size(input.name), input.name.substring(2, 5), input.name.substring(8), input.name.charAt(2), "é!".reverse()] => [8, "ë Ü", "", "ë", "!é"]
        ["éaéa".indexOf("a"), "éaéa".indexOf("a", 2), "éaéa".lastIndexOf("a"), "éaéa".lastIndexOf("a", 2), "a".indexOf("b")] => [1, 3, 3, 1, -1]
        ["ab".contains("b"), "ab".startsWith("b"), "ab".endsWith("b"), "a" < "b", "a" + "b"] => [true, false, true, true, "ab"]
        [input.name.lowerAscii(), input.name.upperAscii(), " a\n".trim()] => ["zoë Ünal", "ZOë ÜNAL", "a"]
        ["a,,b".split(","), "a,b,c".split(",", 2), "éab".split(""), "éab".split("", 2), "a".split(",", 0)] => [["a", "", "b"], ["a", "b,c"], ["é", "a", "b"], ["é", "ab"], []]
        ["aaa".replace("a", "b"), "aaa".replace("a", "b", 2), ["a", "b"].join(", "), ["a", "b"].join()] => ["bbb", "bba", "a, b", "ab"]
        ["a12".matches(r"\d+$"), "١٢".matches(r"^\d+$"), "a-é".matches(r"^[\w-]{1,64}\W$"), "x40000".matches(input.text)] => [true, false, true, true]
        [regex.extract("id=7;", r"=(\d)"), regex.extract("ab", "b"), regex.extract("a", "b")] => ["7", "b", null]
        [base64.encode("é"), string(base64.decode("w6k=")), b"a" + bytes("b"), size(bytes("é"))] => ["w6k=", "é", "YWI=", 2]
        [json.encode({"a": [1.0]}), json.decode('{"a": [1.0, "b"]}').a] => ["{\"a\":[1]}", [1, "b"]]
        "#,
    );
    run.fails(
        r#"
        "a".substring(2) => substring: a position or count is out of range
        [1].join() => join: expected a string, got a number
        "a".matches(input.secret) => not a valid regular expression: unclosed group
        json.decode(input.secret) => not valid JSON
        string([1]) => use json.encode()
        int(input.secret) => not a whole number
        "#,
    );
}

#[test]
fn times_follow_their_zone() {
    let run = Run::sample();
    run.gives(
        r#"
        [now(), now() + duration("1h30m"), timestamp("2030-01-31T09:00:00+01:00"), timestamp(60)] => ["2030-03-31T01:30:15.250Z", "2030-03-31T03:00:15.250Z", "2030-01-31T08:00:00Z", "1970-01-01T00:01:00Z"]
        [now() - timestamp("2030-03-31"), duration("-1.5s"), duration("1d") * 2 - duration("1us"), -duration("1m")] => ["5415.25s", "-1.5s", "172799.999999s", "-60s"]
        [now().getHours(), now().getHours("Europe/Paris"), (now() - duration("1h")).getHours("Europe/Paris"), now().getMinutes("+05:45")] => [1, 3, 1, 15]
        cel.bind(t, now(), [t.getFullYear(), t.getMonth(), t.getDate(), t.getDayOfMonth(), t.getDayOfWeek(), t.getDayOfYear()]) => [2030, 2, 31, 30, 0, 89]
        [now().getDate("America/New_York"), now().getSeconds(), now().getMilliseconds(), int(timestamp(60))] => [30, 15, 250, 60]
        [duration("90m").getHours(), duration("90m").getMinutes(), now() > timestamp(0), duration("60s") == duration("1m")] => [1, 90, true, true]
        "#,
    );
    run.fails(
        r#"
        timestamp("2030-01-31T09:00:00") => not like 2030-01-31T09:00:00Z
        timestamp("31-01-30") => not like 2030-01-31T09:00:00Z
        timestamp(1900000000000) => outside the years 1 to 9999
        timestamp("9999-12-31") + duration("1d") => outside the years 1 to 9999
        duration("5M") => not like 30s
        duration("30") => not like 30s
        now().getHours(input.secret) => not like Europe/Paris
        now() > "2030-01-01T00:00:00Z" => convert one with string(), timestamp()
        "#,
    );
}

#[test]
fn the_manual_names_every_function_and_its_examples_hold() {
    let manual = include_str!("../../../../../docs/expressions.md");
    for name in functions::all().map(functions::Function::name).chain(MACROS.iter().map(|(name, _)| *name)) {
        assert!(manual.contains(&format!("{name}(")), "{name}");
    }
    let examples: Vec<_> = manual.lines().filter(|line| line.contains(" => ")).collect();
    assert!(!examples.is_empty());
    Run::sample().gives(&examples.join("\n"));
}
