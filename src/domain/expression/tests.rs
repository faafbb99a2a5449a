use super::*;
use crate::domain::json::{Document, Json};

const VARIABLES: [&str; 6] = ["args", "order", "orders", "page", "now", "pending"];
const ARGS: &str = r#"{"amount_usd": 900, "text": "0", "id": 9007199254740993, "nothing": null,
    "long_id": 340282366920938463463374607431768211457, "huge": 1e999, "half": "\ud800",
    "other_half": "\ud801", "to": ["a@x.com", "b@y.com"], "mixed": [1, "a"], "caf\u00e9": "\u00e9",
    "items": [{"usd": 0.1}, {"usd": 0.20}, {"usd": 7e-1}]}"#;
const ORDER: &str = r#"{"total_usd": 120.00, "placed": "2024-05-14T16:00:00", "owner": "mia"}"#;

fn compile(text: &str) -> Result<Expression, InvalidExpression> {
    Expression::compile(text, &VARIABLES, &mut Regexes::default())
}

fn indexed(text: &str) -> Arc<IndexedJson> {
    Arc::new(IndexedJson::read(Json::parse(text).unwrap()).unwrap())
}

fn with_inputs<T>(text: &str, run: impl FnOnce(Expression, &[Input], Zone, &mut Work) -> T) -> T {
    let (args, orders) = (Json::parse(ARGS).unwrap(), [indexed(ORDER), indexed(ORDER)]);
    let args = Document::read(&args).unwrap();
    let inputs = [
        Input::Node(args.root()),
        Input::Indexed(&orders[0]),
        Input::List(&orders),
        Input::Null,
        Input::Time(Timestamp::from_millis(1_715_799_600_000)),
        Input::Unknown("get_user has not returned"),
    ];
    let expression = compile(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    run(expression, &inputs, Zone::named("America/New_York").unwrap(), &mut Work::new(1_000_000))
}

fn evaluate(text: &str) -> Result<bool, Doubt> {
    with_inputs(text, |expression, inputs, zone, work| expression.evaluate(inputs, zone, work))
}

fn each_holds(lines: &str) {
    for line in lines.lines() {
        assert_eq!(evaluate(line), Ok(true), "{line}");
        assert_eq!(evaluate(&format!("!({line})")), Ok(false), "{line}");
    }
}

/// Lines of the form `expression => what it gives`.
fn cases(lines: &str) -> impl Iterator<Item = (&str, &str)> {
    lines.lines().map(|line| line.trim().split_once(" => ").unwrap())
}

#[test]
fn numbers_are_exact_and_of_one_type() {
    each_holds(
        "0.1 + 0.2 == 0.3 && 0.1 + 0.2 < 0.30000000000000000001
        1 / 2 == 0.5 && 1 / 3 * 3 == 1 && 7 % -2 == 1 && -7.5 % 2 == -1.5 && 1 / -2 < 0
        order.total_usd == 120 && 120u == 1.2e2 && 0x78 == 120 && .5 == 0.5 && 2 - -1 == 3
        args.id == 9007199254740993 && args.id != 9007199254740992 && args.id != 9007199254740992.0
        args.long_id == 340282366920938463463374607431768211457 && args.long_id % 2 == 1
        args.long_id != 340282366920938463463374607431768211456
        9223372036854775807 + 1 == 9223372036854775808 && -(-9223372036854775808) > 0
        sum(args.items.map(item, item.usd)) == 1 && sum([]) == 0
        [10, 20][1.0] == 20 && {1: 'a'}[1.0] == 'a' && 1.0 in [1]
        string(order.total_usd) == '120' && string(-1 / 8) == '-0.125' && int(-2.9) == -2
        double('1e-30') * 1e30 == 1 && int('007') == 7 && double('+.5') == 0.5
        type(100.0) == int && type(100) == double && type(0.5) != int && type(-1) != uint
        type(now) == type(now) && type(now) != type(duration('1s')) && type(args) == map
        math.round(2.5) == 3 && math.round(-2.5) == -3 && math.floor(-1e-30) == -1
        args.huge != null",
    );
}

#[test]
fn times_with_no_zone_are_in_the_agents() {
    each_holds(
        "now == timestamp('2024-05-15T15:00:00') && now == timestamp('2024-05-15 19:00Z')
        timestamp('2024-01-15') == timestamp('2024-01-15T05:00:00Z')
        now - timestamp(order.placed) == duration('23h') && now == timestamp(1715799600)
        now.getHours() == 19 && now.getHours('America/New_York') == 15 && now.getHours('-01:30') == 17
        timestamp('9999-12-31') > now && string(now + duration('1.5s')) == '2024-05-15T19:00:01.5Z'
        duration('-1h30m') == duration('-5400s') && string(duration('1ms')) == '0.001s'",
    );
}

#[test]
fn macros_bindings_and_optionals_work_on_every_kind_of_input() {
    each_holds(
        "page == null && order != null && args.nothing == null && has(args.nothing) && !has(args.x)
        size(orders) == 2 && orders[1].owner == 'mia' && orders.all(o, o == order)
        cel.bind(x, 1, cel.bind(y, x + 1, cel.bind(x, 5, x + y == 7))) && cel.bind(x, args.x, true)
        args.to.all(i, to, args.to[i] == to) && order.exists(k, v, k == 'owner' && v == 'mia')
        args.?x.y.orValue(1) == 1 && page.?url.orValue('') == '' && !has(args.?x.y)
        args.to[?5].or(args.to.last()).value() == 'b@y.com' && args.?id.orValue(args.x) > 0
        args['café'] == 'é' && args.`amount_usd` == 900 && 'owner' in order && !(null in order)
        (args.x || true) && !(pending && false) && args.mixed.exists(x, x == 'a') && 'a' in args.mixed
        args.to[0].matches('^a@' + 'x') && args.to.all(to, to.matches(r'^\\w@'))",
    );
}

#[test]
fn doubt_says_what_was_lacking_and_is_not_undone_by_negation() {
    for (text, message) in cases(
        "args.amount_usd <= order.limit => order.limit is missing
        args.to[2] == 'a' => args.to[2] is missing
        args.text != 0 => args.text != 0 cannot compare a string and a number
        args.text in [0, 1] => args.text in [0, 1] cannot compare a string and a number
        [args.text] != [0] => [args.text] != [0] cannot compare a string and a number
        0 in order => 0 in order needs a string for a key, not a number
        args.nothing < 1 => args.nothing < 1 cannot compare null and a number
        args.?x != null => args.?x != null cannot compare an optional and null
        has(page.url) => page is null, not an object or a list
        has(args.to.x) => args.to is a list, not an object
        args.text.all(x, true) => args.text is a string, not a list or an object
        args.amount_usd && true => args.amount_usd is a number, not a boolean
        pending == null || false => get_user has not returned
        args.mixed.all(x, x > 0) => x > 0 cannot compare a string and a number
        1 + (2 + 3) / (args.id - args.id) > 0 => (2 + 3) / (args.id - args.id) divides by zero
        args.huge > 0 => args.huge > 0 has too many digits to be exact
        string(1 / 3) != '' => string(1 / 3) has no exact decimal
        int(order.owner) > 0 => int(order.owner) is not a number
        -order.owner.trim() < 0 => -order.owner.trim() needs a number, not a string
        args.half == args.other_half => args.half == args.other_half compares text that is not valid Unicode",
    ) {
        for text in [text.to_owned(), format!("!({text})")] {
            assert_eq!(evaluate(&text).map_err(|doubt| doubt.to_string()), Err(message.into()));
        }
    }
}

#[test]
fn a_bad_expression_is_refused_with_its_column() {
    for (text, message) in cases(
        "'é' == arg.x => unknown variable `arg` (did you mean `args`?) at column 8
        args.to.startWith('a') => unknown function `startWith` (did you mean `startsWith`?) at column 9
        args.a.contains() => `contains` is written `text.contains(part)` at column 8
        args.to.all(x) => `all` is written `list.all(x, test)` at column 9
        args.to.all(x, true) && x => unknown variable `x` at column 25
        args.a <  => the expression ends too soon at column 9
        args.a == 1 and true => unexpected `and` (did you mean `&&`?) at column 13
        'é' == 1 1 => unexpected `1` at column 10
        args.a + 1 => `args.a + 1` is a number, not a boolean at column 1
        true && args.to.filter(x, true) => `args.to.filter(x, true)` is a list, not a boolean at column 9
        args.a.matches('(') => `'('` is not a valid RE2 expression: unclosed group at column 16
        now > timestamp('2024-02-30') => `timestamp('2024-02-30')` needs a date or a time such as 2024-05-15 or 2024-05-15T15:00:00Z at column 7
        duration('1d') > now => `duration('1d')` needs a duration such as 24h or 1h30m, in h, m, s, ms, us or ns at column 1
        now.getHours('Mars') > 1 => `now.getHours('Mars')` needs a time zone such as Europe/Paris or -08:00 at column 1
        {1: 1, 1.0: 2} == args => `{1: 1, 1.0: 2}` has a key twice at column 1
        has(has(args.a)) => unexpected `has` at column 5
        args.a == b'a' => bytes are not supported at column 11",
    ) {
        assert_eq!(compile(text).unwrap_err().to_string(), message);
    }
    let error = compile("true &&\n  nope").unwrap_err();
    assert_eq!(error.to_string(), "unknown variable `nope` on line 2 at column 3");
}

#[test]
fn running_out_of_work_is_never_absorbed() {
    let doubled = |start: &str, step: &str| {
        let binds = format!("cel.bind(x, {step}, ").repeat(28);
        format!("cel.bind(x, {start}, {binds}x == x{}", ")".repeat(29))
    };
    for costly in [
        "cel.bind(r, lists.range(999), r.all(a, r.all(b, r.all(c, true))))".to_owned(),
        "cel.bind(x, lists.range(1e15), true)".to_owned(),
        "lists.range(9999).map(n, 'aaaaaaaaaa').join().matches('(a|b){500}c')".to_owned(),
        "cel.bind(s, lists.range(999).map(n, 'aaaaa').join(), s.replace('', s) == '')".to_owned(),
        "lists.range(9999).all(n, 1e300 / (n + 1) > 0)".to_owned(),
        doubled("'ab'", "x + x"),
        doubled("[1]", "x + x"),
        doubled("1", "[x, x]"),
    ] {
        for text in [format!("{costly} || true"), format!("[1, 2].exists(i, i == 2 || {costly})")] {
            assert!(evaluate(&text).unwrap_err().is_out_of_work(), "{text}");
        }
    }
}

#[test]
fn a_large_fact_costs_what_a_small_one_does() {
    let text = "order.wide.k19 == order.long[19] && size(order.long) > 1 && order.page != null";
    let left = [20, 20_000].map(|count| {
        let wide: Vec<_> = (0..count).map(|n| format!(r#""k{n}":1"#)).rev().collect();
        let (wide, long, page) = (wide.join(","), vec!["1"; count].join(","), r"\n".repeat(count));
        let fact = indexed(&format!(r#"{{"wide":{{{wide}}},"long":[{long}],"page":"{page}"}}"#));
        let (inputs, mut work) = ([Input::Null, Input::Indexed(&fact)], Work::new(100));
        assert_eq!(compile(text).unwrap().evaluate(&inputs, Zone::UTC, &mut work), Ok(true));
        work.left()
    });
    assert_eq!(left[0], left[1]);
}

#[test]
fn no_shape_of_expression_overflows_half_a_threads_stack() {
    let check = || {
        for count in [15, 31, 62, 124, 249, 499, 2_000, 100_000] {
            for (before, after) in [
                ("(", ")"),
                ("[", "]"),
                ("!", ""),
                ("-(", ")"),
                ("dyn(", ")"),
                ("true?1:", ""),
                ("", "+1"),
                ("", ".a"),
                ("", "[0]"),
                ("", ".trim()"),
                ("", ".map(x,[[[[[[[[x]]]]]]]])"),
                ("orders.all(x,", ")"),
                ("orders.map(x,0+", ")"),
            ] {
                let operand = format!("{}orders{}", before.repeat(count), after.repeat(count));
                let text = format!("cel.bind(v, {operand}, v == v)");
                if compile(&text).is_ok() {
                    assert!(count < 500);
                    with_inputs(&text, |it, inputs, zone, work| it.compared(inputs, zone, work));
                }
            }
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn any_text_is_compiled_or_refused() {
    let mut random = fastrand::Rng::with_seed(11);
    let words = "args x . . ( ) ( ) [ ] { } , : ? ! - + == && in 1 1u .5 0x 'é' é \" ` \\ \n // has \
        all map cel.bind size .? args.to true null 1e9 b'' r'' timestamp .all(x, .id";
    let words: Vec<_> = words.split(' ').collect();
    let mut compiled = 0;
    for _ in 0..30_000 {
        let text: String =
            (0..random.usize(..8)).map(|_| *random.choice(&words).unwrap()).collect();
        match compile(&text) {
            Ok(_) => compiled += usize::from(evaluate(&text) == evaluate(&format!("({text}\n)"))),
            Err(error) => assert!(error.column <= text.chars().count() + 1, "{text}"),
        }
    }
    assert!(compiled > 100);
}

#[test]
fn the_operands_that_decided_are_reported() {
    for (text, expected) in cases(
        r#"args.amount_usd <= order.total_usd => args.amount_usd = 900; order.total_usd = 120.00
        order.owner == 'mia' && args.amount_usd * 2 < 5 => args.amount_usd * 2 = 1800
        page != null || order.owner in ['bo'] => page = null; order.owner = "mia"
        args.to.all(to, to.endsWith('@x.com')) => to = "b@y.com"
        args.to.exists(to, to == '') => args.to = ["a@x.com", "b@y.com"]
        cel.bind(age, now - timestamp(order.placed), age < duration('1h')) => age = 82800s
        args.amount_usd < order.limit => args.amount_usd = 900"#,
    ) {
        let found = with_inputs(text, |it, inputs, zone, work| it.compared(inputs, zone, work));
        let found: Vec<_> = found.iter().map(|(text, value)| format!("{text} = {value}")).collect();
        assert_eq!(found.join("; "), expected);
    }
}

#[test]
fn the_fields_that_are_read_are_listed() {
    let text = "args.items.filter(i, has(i.a)).all(i, i.b[0] > order.c) && args['d e'].?f.hasValue() \
        && cel.bind(g, args.g, g.h == order[args.k]) && orders.all(args, args.z)";
    let expression = compile(text).unwrap();
    let paths =
        |variable| expression.paths(variable).iter().map(|path| path.join("/")).collect::<Vec<_>>();
    assert_eq!(paths(0), ["d e/f", "g/h", "items/*/a", "items/*/b/*", "k"]);
    assert_eq!(paths(1), ["*", "c"]);
    assert_eq!(paths(2), ["*/z"]);
    assert!(expression.uses(2) && !expression.uses(3) && !expression.uses(99));
}
