//! Holds, shared budgets, a child run, a top-up, shadow tools and a run's own schemas.

use std::sync::Arc;
use std::time::Duration;

use checkrein::domain::agent::Edit;
use checkrein::domain::budget::{Budget, BudgetEdit, Cost};
use checkrein::domain::guard::ToolSchema;
use checkrein::domain::id::RunId;
use checkrein::domain::run::NewRun;
use checkrein::domain::spending::SharedBudget;
use checkrein::domain::step::{Billing, Decision, Report};
use checkrein::domain::tool::Period;
use checkrein::domain::tool_patch::{Shadow, ToolPatch};

use super::{json, usd};
use crate::world::{World, key};

fn cost(dollars: &str) -> Cost {
    Cost { tokens: 0, usd: usd(dollars) }
}

/// Starts the parent and the child, or finds them again.
fn family(world: &World, agent: &str) -> [RunId; 2] {
    let start = |name, new| {
        world.wait(world.engine.start_run(world.may(), agent, new, key(name))).unwrap().run.id
    };
    let budget = Budget { usd: Some(usd("1")), ..Budget::default() };
    let parent =
        start("parent", NewRun { budget, subject: Some("c_7".into()), ..NewRun::default() });
    [parent, start("child", NewRun { parent: Some(parent), ..NewRun::default() })]
}

pub fn tell(world: &World, agent: &str) {
    let (engine, agent) = (&world.engine, format!("{agent}, sharing"));
    let caps = Budget { usd: Some(usd("9")), ..Budget::default() };
    let patch =
        ToolPatch { name: "new".into(), args_schema: Some(json("false")), ..ToolPatch::default() };
    let written = json(r#"[{"name": "new", "args_schema": false}]"#);
    let edit = Edit {
        budgets: Some(vec![SharedBudget { period: Period::Monthly, per_subject: true, caps }]),
        max_repeats: Some(Some(1)),
        shadow: Some(Some(Arc::new(Shadow { patches: vec![patch], written }))),
        ..Edit::default()
    };
    world.wait(engine.save_agent(world.may(), agent.clone(), edit, None)).unwrap();
    let [parent, child] = family(world, &agent);
    let reserve = |dollars, ttl| {
        world.wait(engine.reserve(world.may(), child, cost(dollars), ttl, None)).unwrap().id
    };
    reserve("0.25", Some(Duration::ZERO));
    world.wait(engine.lapse_reservations()).unwrap();
    let (model, reservation) = (Some("house".into()), Some(reserve("0.5", None)));
    let billing = Billing {
        model,
        usage: Some(json(r#"{"input_tokens": 5}"#)),
        reservation,
        counted: false,
        priced: true,
        ..Billing::default()
    };
    let report = Report { cost: usd("1"), billing: Some(Box::new(billing)), ..Report::default() };
    world.wait(engine.log_step(world.may(), child, report, None)).unwrap();
    for run in [parent, child] {
        let edit = BudgetEdit { usd: Some(Some(usd("2"))), ..BudgetEdit::default() };
        world.wait(engine.top_up(world.may(), run, edit, None)).unwrap();
    }
    let schemas = [ToolSchema { name: "own".into(), schema: json("false") }];
    world.wait(engine.supply_schemas(world.may(), child, schemas.into(), None)).unwrap();
    assert_eq!(world.guard(child, "new").shadow, Some(Decision::Block));
}

pub fn check(world: &World, agent: &str) {
    let (engine, agent) = (&world.engine, format!("{agent}, sharing"));
    let [parent, child] = family(world, &agent);
    let [above, below] =
        [parent, child].map(|id| world.wait(engine.run(world.may(), id)).unwrap().run);
    assert!(above.is_running() && below.is_running());
    assert_eq!(
        (above.spent.cost(), above.reserved()),
        (Cost { tokens: 5, usd: usd("1") }, cost("0.25"))
    );
    assert_eq!((below.parent(), below.presumed()), (Some(parent), cost("0.25")));
    let [standing] =
        world.wait(engine.spend(world.may(), &agent, None)).unwrap().try_into().unwrap();
    assert_eq!(standing.subject.as_deref(), Some("c_7"));
    assert_eq!((standing.balance.spent, standing.balance.held), (above.spent.cost(), cost("0.25")));
    for tool in ["new", "own"] {
        assert_eq!(world.guard(child, tool).decision(), Decision::Block);
    }
}
