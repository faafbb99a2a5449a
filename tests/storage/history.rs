//! Traces and lists, against a plain vector of the same things.

use checkrein::domain::agent::Edit;
use checkrein::domain::id::Id;
use checkrein::domain::run::{Ending, LabelledRun, NewRun};
use checkrein::engine::{Options, RunFilter, Window};
use fastrand::Rng;
use futures_util::future::try_join_all;

use crate::world::{AGENT, DAY, HOUR, MINUTE, World, text_of};

#[test]
fn a_long_trace_reads_the_same_from_any_index() {
    let mut random = Rng::with_seed(7);
    let mut world = World::with(Options { run_memory_bytes: 100_000, ..Options::default() });
    let (run, neighbour, mut texts) = (world.start(), world.start(), Vec::new());
    for index in 0..400 {
        // Chunks of one tiny step, of many steps, and of one step larger than a chunk.
        let words = match random.u8(..100) {
            0..2 => 25_000,
            2..30 => 1_000,
            _ => 1,
        };
        texts.push(format!("{index:04}").repeat(words));
        world.step(run, &texts[index]).unwrap();
        world.step(neighbour, "between").unwrap();
        if index < 40 || (index < 390 && random.u8(..40) == 0) {
            world.snapshot();
        }
    }
    // First with its end still in memory, then wholly from the store.
    for _ in 0..2 {
        let trace = world.wait(world.engine.trace(world.may(), run)).unwrap();
        let mut page_ends = std::collections::BTreeSet::new();
        for from in 0..texts.len() + 2 {
            let page = world.wait(world.engine.steps(&trace, from as u64)).unwrap();
            assert_eq!(page.is_empty(), from >= texts.len(), "from {from}");
            let mut pairs =
                page.iter().zip(from..).map(|(step, at)| (&step.report.output, &texts[at]));
            let is_right = |stored: &str, text| stored.trim_matches('"') == text;
            assert!(pairs.all(|(stored, text)| is_right(stored.as_ref().unwrap().text(), text)));
            page_ends.extend(page.last().map(|step| text_of(step)));
        }
        assert!(page_ends.len() > 4, "the trace should pass several milestones");
        world = world.lose_power_and_restart();
    }
}

/// Runs in every phase, over several blocks of the index, started by a clock that jumps about.
fn many_runs(world: &World, random: &mut Rng) -> Vec<LabelledRun> {
    let (engine, mut runs) = (&world.engine, Vec::new());
    world.wait(engine.save_agent(world.may(), "other".into(), Edit::default(), None)).unwrap();
    for round in 0..130 {
        match random.u8(..20) {
            0 => world.set_clock(engine.now().minus(random.u32(..10) * HOUR)),
            _ => world.pass(if round == 105 { DAY } else { random.u32(..30) * MINUTE }),
        }
        let life = async |mut random: Rng| {
            let external_id = Some(format!("order {}", random.u8(..4))).filter(|_| random.bool());
            let new = NewRun { external_id, ..NewRun::default() };
            let agent = if random.bool() { AGENT } else { "other" };
            let started = engine.start_run(world.may(), agent, new, None).await?;
            let (id, ending) = (started.run.id, Ending { failed: random.bool(), summary: None });
            match random.u8(..5) {
                0 => Ok(Some(started)),
                1 => engine.halt_run(world.may(), id, None).await.map(Some),
                2 => {
                    engine.halt_run(world.may(), id, None).await?;
                    engine.erase_run(world.may(), id).await.map(|()| None)
                }
                _ => engine.end_run(world.may(), id, ending, None).await.map(Some),
            }
        };
        let lives = try_join_all((0..10).map(|_| life(random.fork())));
        runs.extend(world.wait(lives).unwrap().into_iter().flatten());
        if random.u8(..10) == 0 {
            world.snapshot();
        }
    }
    runs
}

#[test]
fn every_filter_and_page_lists_what_a_plain_search_finds() {
    let (world, mut random) = (World::new(), Rng::with_seed(3));
    let mut runs = many_runs(&world, &mut random);
    runs.sort_by_key(|it| std::cmp::Reverse(it.run.id.ordinal()));
    let mut deep_pages = 0;
    for _ in 0..300 {
        let mut like = || random.choice(&runs).filter(|_| random.u8(..3) == 0);
        let filter = RunFilter {
            words: Default::default(),
            session: None,
            subject: None,
            parent: None,
            owner: None,
            only: None,
            agent: like().map(|it| it.run.agent),
            phase: like().map(|it| it.run.status.phase()),
            external_id: like().and_then(|it| it.labels.external_id.clone()),
            since: like().map(|it| it.run.started_at),
            until: like().map(|it| it.run.started_at),
        };
        let matches = |LabelledRun { run, labels }: &&LabelledRun| {
            filter.agent.is_none_or(|agent| agent == run.agent)
                && filter.phase.is_none_or(|phase| phase == run.status.phase())
                && (filter.external_id.is_none() || filter.external_id == labels.external_id)
                && filter.since.is_none_or(|since| run.started_at >= since)
                && filter.until.is_none_or(|until| run.started_at < until)
        };
        let found: Vec<_> = runs.iter().filter(matches).collect();
        let (skip, take) = (random.usize(..found.len() + 5), random.usize(1..100));
        let window = Window { skip: skip as u64, take: take as u64 };
        let page = world.wait(world.engine.runs(world.may(), filter.clone(), window)).unwrap();
        let page = world.wait(page.gather(|run| run)).unwrap();
        assert_eq!(page.total, found.len() as u64, "{filter:?}");
        assert!(page.items.iter().eq(found.into_iter().skip(skip).take(take)), "{filter:?}");
        deep_pages += usize::from(skip > 512 && !page.items.is_empty());
    }
    assert!(deep_pages > 10, "{deep_pages}");
}
