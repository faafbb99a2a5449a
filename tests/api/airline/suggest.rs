//! Rules that are learnt from half of the airline's tasks, and judged on the other half.

use crate::support::*;

const TASKS: usize = 50;
const READS: [&str; 6] = ["get_", "search_", "list_", "think", "calculate", "transfer_"];

struct Recording {
    task: usize,
    goal: Value,
    /// Each `{guard, result}`.
    calls: Vec<Value>,
}

/// How many of some calls were stopped.
#[derive(Clone, Copy, Debug, Default)]
struct Share {
    stopped: usize,
    calls: usize,
}

impl Share {
    fn add(&mut self, is_stopped: bool) {
        (self.stopped, self.calls) = (self.stopped + usize::from(is_stopped), self.calls + 1);
    }
}

fn recordings() -> Vec<Recording> {
    let read = |line: &str| {
        let run: Value = line.parse().unwrap();
        let task = run["external_id"].string().split('-').nth(1).unwrap().parse().unwrap();
        let calls = run["events"].list().iter().filter(|event| event.get("guard").is_some());
        Recording { task, goal: run["goal"].clone(), calls: calls.cloned().collect() }
    };
    read_file("../shared/data/airline/runs.jsonl").lines().map(read).collect()
}

fn step(call: &Value) -> Value {
    json!({"type": "tool_call", "tool_name": call["guard"]["tool_name"],
        "input": call["guard"]["args"], "output": call["result"]})
}

/// Each way to swap one id for an unknown one, or to multiply one amount by 100.
fn mistakes(name: &str, value: &Value) -> Vec<Value> {
    let within = |key: &str, inner: &Value, put: &dyn Fn(&mut Value, Value)| {
        let changed = mistakes(key, inner).into_iter().map(|mistake| {
            let mut whole = value.clone();
            put(&mut whole, mistake);
            whole
        });
        Vec::from_iter(changed)
    };
    match value {
        Value::Object(members) => (members.iter())
            .flat_map(|(key, inner)| within(key, inner, &|whole, new| whole[key] = new))
            .collect(),
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(at, inner)| within(name, inner, &|whole, new| whole[at] = new))
            .collect(),
        Value::String(id) if name.ends_with("_id") || name == "flight_number" => {
            vec![json!(format!("{}Q9Z", &id[..id.len() - 3]))]
        }
        Value::Number(amount) if name == "amount" => vec![json!(amount.as_u64().unwrap() * 100)],
        _ => Vec::new(),
    }
}

/// Of the calls that succeeded, of mistakes in tools that it learnt, and of mistakes in the others.
fn judge(server: &Server, agent: &str, recordings: &[Recording], learnt: &[usize]) -> [Share; 3] {
    server.agent(json!({"name": agent}));
    let start = |own: &Recording| server.start(json!({"agent": agent, "goal": own.goal}));
    let (known, new): (Vec<_>, Vec<_>) =
        recordings.iter().partition(|own| learnt.contains(&own.task));
    for recording in known {
        start(recording).log(recording.calls.iter().map(step));
    }
    let tools = {
        // Suggesting has a low priority, so on a busy machine a queue of them would time out.
        static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        server.post(&format!("/agents/{agent}/suggest"), "{}").ok()["tools"].take()
    };
    server.patch(&format!("/agents/{agent}"), json!({"tools": tools})).ok();

    let [mut ordinary, mut wrong, mut unknown] = [Share::default(); 3];
    for recording in new {
        let run = start(recording);
        for call in &recording.calls {
            let (name, args) = (call["guard"]["tool_name"].string(), &call["guard"]["args"]);
            let stops = |args: &Value| run.guard(&name, args)["decision"] != "allow";
            let (is_stopped, succeeded) =
                (stops(args), !call["result"].string().starts_with("Error"));
            if succeeded {
                ordinary.add(is_stopped);
            }
            if succeeded && !READS.iter().any(|read| name.starts_with(read)) {
                let is_learnt = tools.list().iter().any(|tool| tool["name"] == name);
                let share = if is_learnt { &mut wrong } else { &mut unknown };
                mistakes("", args).iter().for_each(|mistake| share.add(stops(mistake)));
            }
            run.step(step(call)).ok();
        }
    }
    [ordinary, wrong, unknown]
}

#[test]
#[ignore = "needs ../shared"]
fn rules_learnt_from_half_the_airline_tasks_stop_mistakes_and_little_else_in_the_other_half() {
    let (server, recordings) = (Server::new(), recordings());
    let in_order = Vec::from_iter(0..TASKS);
    let by_parity = Vec::from_iter((0..TASKS).step_by(2).chain((1..TASKS).step_by(2)));
    let shuffled = (0..8).map(|seed| {
        let mut tasks = in_order.clone();
        fastrand::Rng::with_seed(seed).shuffle(&mut tasks);
        tasks
    });
    let orders = Vec::from_iter([in_order.clone(), by_parity].into_iter().chain(shuffled));
    let halves = Vec::from_iter(orders.iter().flat_map(|tasks| tasks.chunks(TASKS / 2)));
    let results =
        together(halves.len(), |at| judge(&server, &format!("half-{at}"), &recordings, halves[at]));
    for (at, shares) in results.iter().enumerate() {
        println!("half {at}: {shares:?}");
    }
    for ([ordinary, wrong, _], half) in results.into_iter().zip(halves) {
        assert!(ordinary.stopped * 100 < ordinary.calls * 2, "{half:?}: {ordinary:?}");
        assert!(wrong.stopped * 100 > wrong.calls * 95, "{half:?}: {wrong:?}");
    }
}
