//! What keeps the ranks' copies of a model equal, and what is each rank's own.

use gradwire::ErrorKind::{Argument, Mismatch, State};
use gradwire::{
    Gradient, Optimizer, Parameters, Placement, Reducer, Reduction, Rule, SparseTensor, Tensor,
};

use crate::support::{assert_fails, on_ranks, vector};

on_ranks! {
    fn a_partial_gradient_is_refused_until_it_is_averaged(context: 2) {
        let mut parameters = Parameters::new(context.world())?;
        let key = parameters.add("weight", vector(&[0.0f32]))?;
        parameters.commit()?;
        let _reducer = Reducer::new(&parameters)?;
        let mut optimizer = Optimizer::new(&parameters)?;
        optimizer.add_group(&parameters, Rule::Sgd.defaults().learning_rate(1.0))?;

        parameters.place_gradient(key, vector(&[4.0 * context.rank() as f32]), Placement::Partial)?;
        assert_fails(optimizer.step(&mut parameters), State, "not been averaged");
        let mut gradient = Tensor::<f32>::try_from(parameters.take_gradient(key)?.expect("placed"))?;
        context.world().all_reduce(&mut gradient, Reduction::Mean)?;
        parameters.place_gradient(key, gradient, Placement::Replicated)?;
        optimizer.step(&mut parameters)?;
        assert_eq!(parameters[key], [-2.0]);
    }

    fn local_parameters_are_stepped_alone_and_count_in_the_norm(context: 2) {
        let rank = context.rank();
        for shard in [false, true] {
            let mut parameters = Parameters::new(context.world())?;
            let common = parameters.add("common", vector(&[rank as f64]))?;
            let expert = parameters.add_local(["a", "b"][rank], vector(&vec![rank as f64; 1 + 3 * rank]))?;
            let table = parameters.add_local_sparse("table", vector(&[0.0f64; 2]))?;
            parameters.commit()?;
            parameters.broadcast(0)?;
            let mut reducer = Reducer::new(&parameters)?;
            let mut optimizer = Optimizer::builder().shard(shard).max_gradient_norm(100.0).build(&parameters)?;
            optimizer.add_group(&parameters, Rule::Sgd.defaults().learning_rate(1.0))?;

            let ones = vec![1.0; 1 + 3 * rank];
            assert_fails(reducer.submit([Gradient::dense(expert, &ones)]), Argument, "each rank's own");
            parameters.set_gradient(expert, vector(&ones))?;
            parameters.set_gradient(table, SparseTensor::from_rows(vec![rank as i64], vector(&[2.0f64]), 2)?)?;
            reducer.submit([Gradient::dense(common, &[12.0 * rank as f64])])?;
            reducer.finish()?;
            assert_eq!(optimizer.step(&mut parameters)?.gradient_norm, Some(7.0));
            assert_eq!((parameters[common][0], parameters[expert][0]), (-6.0, rank as f64 - 1.0));
            assert_eq!((parameters[table][rank], parameters[table][1 - rank]), (-2.0, 0.0));
            assert_eq!(optimizer.slice(expert)?, 0..ones.len());
        }
    }

    fn a_reducer_leaves_out_what_it_was_not_made_for(context: 2) {
        let mut parameters = Parameters::new(context.world())?;
        let frozen = parameters.add("frozen", vector(&[0.0f32]))?;
        let trained = parameters.add("trained", vector(&[0.0f32]))?;
        parameters.commit()?;
        let mut reducer = Reducer::builder().require_all(true).build_for(&parameters, [trained])?;
        assert_fails(reducer.buffer(&parameters, frozen), Argument, "not among those");
        reducer.submit([Gradient::dense(trained, &[context.rank() as f32])])?;
        reducer.finish()?;
        assert_eq!(reducer.used()?, [false, true]);
        assert_eq!(parameters.gradient(trained)?.expect("averaged").dense::<f32>()?[..], [0.5]);
    }

    fn checksums_differ_where_copies_do(context: 2) {
        let rank = context.rank() as f32;
        let mut parameters = Parameters::new(context.world())?;
        let same = parameters.add("same", vector(&[1.0f32, 2.0]))?;
        parameters.add("drifted", vector(&[1.0, rank]))?;
        parameters.add_local("own", vector(&[rank]))?;
        parameters.commit()?;
        parameters.set_gradient(same, vector(&[rank, 0.0]))?;
        for sample in [0, 9] {
            let mine = [parameters.checksums(sample)?, parameters.gradient_checksums(sample)?].concat();
            let mut all = [0; 12];
            context.world().all_gather(&mine, &mut all, None)?;
            let differ = Vec::from_iter((0..6).filter(|&at| all[at] != all[6 + at]));
            assert_eq!((differ, [mine[2], mine[4], mine[5]]), (vec![1, 3], [0; 3]));
        }
    }

    fn a_named_barrier_gives_the_largest_flags_or_both_names(context: 2) {
        let (world, rank) = (context.world(), context.rank() as i64);
        let mut flags = [rank, -rank];
        world.named_barrier("save()", &mut flags)?;
        assert_eq!(flags, [1, 0]);
        assert_eq!(world.start_named_barrier("load()", vector(&[5 - rank]))?.wait()?[..], [5]);
        assert_fails(world.named_barrier(&"n".repeat(32), &mut []), Argument, "31 bytes");
        let differing = world.named_barrier(["save()", "step()"][context.rank()], &mut []);
        assert_fails(differing.clone(), Mismatch, "save()");
        assert_fails(differing, Mismatch, "step()");
    }
}
