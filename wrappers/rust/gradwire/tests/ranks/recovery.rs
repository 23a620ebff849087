use gradwire::ErrorKind::{Aborted, Peer};
use gradwire::{Gradient, Group, Optimizer, Parameters, Reducer, Result, Rule, Tensor};

use crate::support::{assert_fails, leave, on_ranks, vector};

fn list_of(group: &Group, weights: Tensor<f32>) -> Result<(Parameters, Reducer, Optimizer)> {
    let mut parameters = Parameters::new(group)?;
    parameters.add("weight", weights)?;
    parameters.commit()?;
    let mut optimizer = Optimizer::new(&parameters)?;
    optimizer.add_group(&parameters, Rule::Sgd.defaults().learning_rate(1.0))?;
    let reducer = Reducer::new(&parameters)?;
    Ok((parameters, reducer, optimizer))
}

fn step(trainer: &mut (Parameters, Reducer, Optimizer), gradient: f32) -> Result<f32> {
    let (parameters, reducer, optimizer) = trainer;
    let key = parameters.key("weight")?;
    reducer.submit([Gradient::dense(key, &[gradient])])?;
    reducer.finish()?;
    optimizer.step(parameters)?;
    Ok(parameters[key][0])
}

on_ranks! {
    fn survivors_train_on_in_a_smaller_group(context: 3) {
        let gradient = [3.0, 0.0, 9.0][context.rank()];
        let mut trainer = list_of(context.world(), vector(&[0.0]))?;
        assert_eq!(step(&mut trainer, gradient)?, -4.0);
        if context.rank() == 1 {
            leave();
        }
        assert_fails(step(&mut trainer, gradient), Peer, "rank 1");
        let survivors = context.world().shrink()?;
        assert_eq!((survivors.size(), survivors.job_rank(1)?), (2, 2));
        let (_, weights) = trainer.0.into_weights().remove(0);
        assert_eq!(step(&mut list_of(&survivors, weights.try_into()?)?, gradient)?, -10.0);
    }

    fn an_abort_of_the_context_reaches_other_ranks(context: 2) {
        if context.rank() == 0 {
            context.abort("out of data")?;
        }
        assert_fails(context.world().barrier(), Aborted, "out of data");
    }

    fn counters_name_the_rank_that_was_waited_for(context: 2) {
        let other = context.world().split(Some(0), 0)?.unwrap();
        let before = context.counters()?;
        if context.rank() == 0 {
            // Rank 1 comes only once this rank has been waiting for a while.
            let request = context.world().start_barrier()?;
            assert!(!request.wait_timeout(std::time::Duration::from_millis(20))?);
            other.barrier()?;
            request.wait()?;
            let after = context.counters()?;
            assert_eq!((after.collectives - before.collectives, after.slowest_rank), (2, Some(1)));
            assert!(after.wait > before.wait && after.slowest_rank_wait > before.slowest_rank_wait);
        } else {
            other.barrier()?;
            context.world().barrier()?;
        }
    }
}
