//! Cases that random play meets once in thousands of seeds.

use checkrein::domain::run::Status;

use super::{End, Life, Simulation, Tally};
use crate::commands::Request;
use crate::model::{DAY, Run, State};

impl Simulation<'_> {
    /// Draws requests until one called `name` would leave a state that is `wanted`.
    fn draw(&mut self, life: &Life, name: &str, wanted: impl Fn(&State) -> bool) -> Request {
        let drawn = (0..100_000).find_map(|_| {
            self.repeatable.clear();
            let request = Some(self.choose(life)).filter(|request| request.name == name)?;
            let mut state = State::clone(&self.oracle.likely());
            request.effects.iter().for_each(|effect| _ = effect(&mut state, self.machine.now()));
            wanted(&state).then_some(request)
        });
        drawn.unwrap_or_else(|| panic!("no fitting {name} is on offer"))
    }

    /// A run completes while it asks for an approval, and a sweep is drawn before either is
    /// answered. `order` lists the two, which decides the state that the oracle thinks likely.
    async fn sweep_in_doubt(&mut self, order: [usize; 2]) -> Result<(), End> {
        let life = &mut self.start().await?;
        let any_run = |state: &State, is: fn(&Run) -> bool| state.visible.runs.values().any(is);
        for (name, runs) in [("save agent", 0), ("start", 1)] {
            let request = self.draw(life, name, |state| state.visible.runs.len() == runs);
            self.send_together(life, vec![request]).await?;
            self.flush(life).await?;
        }
        let racing = [
            self.draw(life, "stop", |state| any_run(state, |run| run.status == Status::Completed)),
            self.draw(life, "guard", |state| any_run(state, |run| !run.approvals.is_empty())),
        ];
        self.send_together(life, order.map(|index| racing[index].clone()).into()).await?;
        assert_eq!(self.oracle.possibilities(), 2);
        self.machine.set_clock(self.machine.now() + DAY);
        let sweep = self.draw(life, "sweep", |_| true);
        self.flush(life).await?;
        self.send_together(life, vec![sweep]).await?;
        self.audit(life).await
    }
}

#[test]
fn a_sweep_covers_an_approval_that_only_some_possible_states_hold() {
    for (seed, order) in (0..3).flat_map(|seed| [(seed, [0, 1]), (seed, [1, 0])]) {
        let mut tally = Tally::new();
        let mut simulation = Simulation::new(seed, None, &mut tally);
        actix::System::new().block_on(simulation.sweep_in_doubt(order)).unwrap();
    }
}
