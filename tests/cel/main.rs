//! Conditions against two other implementations of CEL, on expressions drawn from `grammar.txt`.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;

use cel::extensions;
use checkrein::domain::condition::Regexes;
use checkrein::domain::expression::{Expression, Input, Work};
use checkrein::domain::json::{IndexedJson, Json};
use checkrein::domain::zone::Zone;
use fastrand::Rng;
use serde_json::{Value, json};

const VARIABLES: [&str; 3] = ["args", "x", "s"];

struct Case {
    text: String,
    variables: Value,
}

/// The forms of the grammar's common part and of one section, each with its type.
fn forms(section: &str) -> Vec<(char, String)> {
    let (mut forms, mut applies) = (Vec::new(), true);
    for line in std::fs::read_to_string("tests/cel/grammar.txt").unwrap().lines() {
        match line.chars().next() {
            None | Some('#') => {}
            Some('[') => applies = line == section,
            Some(kind) if applies => {
                forms.extend(line[2..].split(" ; ").map(|form| (kind, form.to_owned())));
            }
            Some(_) => {}
        }
    }
    forms
}

fn expression(forms: &[(char, String)], kind: char, depth: u8, random: &mut Rng) -> String {
    let fits = |(of, form): &&(char, String)| *of == kind && (depth > 0 || !form.contains('#'));
    let (_, form) = random.choice(forms.iter().filter(fits).collect::<Vec<_>>()).unwrap();
    let mut parts = form.split('#');
    let start = parts.next().unwrap().to_owned();
    parts.fold(start, |text, part| {
        let kind = part.chars().next().unwrap();
        text + &expression(forms, kind, random.u8(..depth), random) + &part[1..]
    })
}

fn variables(random: &mut Rng) -> Value {
    let word = |random: &mut Rng| -> String {
        let letters = ['a', 'a', 'b', 'B', ',', ' ', '\n', 'é', '🤖'];
        (0..random.usize(..6)).map(|_| random.choice(letters).unwrap()).collect()
    };
    let (month, day, hour) = (random.u8(1..=12), random.u8(1..=28), random.u8(..24));
    let mut args = json!({
        "flag": random.bool(),
        "nothing": null,
        "n": random.i8(-3..6),
        "inner": {"n": random.i8(..)},
        "usd": f64::from(random.i16(..)) / 4.0,
        "text": word(random),
        "counts": (0..random.usize(..5)).map(|_| random.i8(-2..5)).collect::<Value>(),
        "names": (0..random.usize(..4)).map(|_| word(random)).collect::<Value>(),
        "prices": {"a": random.i8(0..4), "b": 2, "é": 3},
        "at": format!("{}-{month:02}-{day:02}T{hour:02}:30:00Z", random.u16(1960..2040)),
    });
    if random.u8(..4) > 0 {
        args["maybe"] = json!(random.i8(0..4));
    }
    json!({"args": args, "x": random.i8(0..3), "s": word(random)})
}

fn cases(section: &str, count: usize) -> Vec<Case> {
    let (forms, mut random) = (forms(section), Rng::with_seed(18));
    let case = |_| {
        let kind = random.choice(['b', 'b', 'b', 'i', 'i', 'd', 's', 's', 'I', 'S']).unwrap();
        Case { text: expression(&forms, kind, 4, &mut random), variables: variables(&mut random) }
    };
    (0..count).map(case).collect()
}

fn ours(text: &str, variables: &Value) -> Result<bool, String> {
    let values =
        VARIABLES.map(|name| IndexedJson::read(Json::from(variables[name].clone())).unwrap());
    let expression = Expression::compile(text, &VARIABLES, &mut Regexes::default());
    let expression = expression.unwrap_or_else(|error| panic!("{text}: {error}"));
    let inputs = values.each_ref().map(Input::Indexed);
    expression
        .evaluate(&inputs, Zone::UTC, &mut Work::new(10_000_000))
        .map_err(|doubt| doubt.to_string())
}

/// Each answer is the reference's value as JSON, which is also CEL, or its error.
fn compare(cases: &[Case], answers: Vec<Result<Value, String>>) {
    assert_eq!(cases.len(), answers.len());
    let (mut errors, mut disagreements) = (0, 0);
    for (Case { text, variables }, answer) in cases.iter().zip(answers) {
        let outcome = match &answer {
            Ok(value) => ours(&format!("({text}) == {value}"), variables),
            Err(_) => ours(&format!("({text}) != null"), variables),
        };
        match (&answer, &outcome) {
            (Ok(_), Ok(true)) => {}
            (Err(_), Err(_)) => errors += 1,
            _ => {
                disagreements += 1;
                println!("{text}\n  theirs {answer:?}, ours {outcome:?}\n  {variables}");
            }
        }
    }
    println!("{} cases, {errors} of them errors in both", cases.len());
    assert_eq!(disagreements, 0);
    assert!(errors > 0 && errors < cases.len() / 2);
}

#[test]
fn we_agree_with_the_cel_crates_evaluator() {
    fn to_json(value: &cel::Value) -> Value {
        match value {
            cel::Value::Bool(holds) => json!(holds),
            cel::Value::Int(int) => json!(int),
            cel::Value::Float(double) => json!(double),
            cel::Value::String(text) => json!(**text),
            cel::Value::List(list) => list.iter().map(to_json).collect(),
            other => panic!("the grammar has no {other:?}"),
        }
    }
    fn from_json(value: &Value) -> cel::Value {
        match value {
            Value::Array(list) => list.iter().map(from_json).collect::<Vec<_>>().into(),
            Value::Object(members) => {
                let members = members.iter().map(|(name, value)| (name.clone(), from_json(value)));
                members.collect::<std::collections::HashMap<_, _>>().into()
            }
            // Serde would make it unsigned.
            _ => value.as_i64().map_or_else(|| cel::to_value(value).unwrap(), cel::Value::Int),
        }
    }

    let mut env = cel::Env::stdlib().with_optional_support(true);
    for extension in [
        extensions::bindings,
        extensions::lists,
        extensions::math,
        extensions::sets,
        extensions::strings,
        extensions::two_var_comprehensions,
    ] {
        env.add_extension(extension).unwrap();
    }
    let env = Arc::new(env);
    let evaluate = |case: &Case| {
        let mut context = cel::Context::with_env(Arc::clone(&env));
        for name in VARIABLES {
            context.add_variable_from_value(name, from_json(&case.variables[name]));
        }
        let value = env.compile(&case.text).unwrap().execute(&context);
        value.map(|value| to_json(&value)).map_err(|error| error.to_string())
    };
    let cases = cases("[cel-rust]", 1_000);
    // Unoptimized, the crate's default parser needs a deep stack.
    let answers = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(64 << 20);
        thread.spawn_scoped(scope, || cases.iter().map(evaluate).collect()).unwrap().join().unwrap()
    });
    compare(&cases, answers);
}

#[test]
#[ignore = "tests/cel/run installs what it needs"]
fn we_agree_with_googles_cel() {
    let cases = cases("[cel-cpp]", 10_000);
    let questions: Value = cases.iter().map(|case| json!([case.text, case.variables])).collect();
    let mut python = Command::new(std::env::var("PYTHON").unwrap());
    python.arg("tests/cel/evaluate.py").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut python = python.spawn().unwrap();
    python.stdin.take().unwrap().write_all(questions.to_string().as_bytes()).unwrap();
    compare(&cases, serde_json::from_slice(&python.wait_with_output().unwrap().stdout).unwrap());
}
