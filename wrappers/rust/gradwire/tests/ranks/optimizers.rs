use gradwire::ErrorKind::{Argument, Diverged, State};
use gradwire::{
    Bf16, FiniteCheck, Gradient, Optimizer, Parameters, Reducer, Rule, SparseTensor, Tensor,
};

use crate::support::{assert_close, assert_fails, on_ranks, vector};

on_ranks! {
    fn adamw_follows_its_formula_whole_or_sharded(context: 2) {
        const LENGTH: usize = 20_000;
        for shard in [false, true] {
            let mut parameters = Parameters::new(context.world())?;
            let key = parameters.add("weight", Tensor::<f64>::shared(&context, &[LENGTH])?)?;
            parameters.commit()?;
            parameters[key].fill(1.0);
            let mut reducer = Reducer::new(&parameters)?;
            let mut optimizer = Optimizer::builder().shard(shard).build(&parameters)?;
            let rule = Rule::AdamW.defaults().beta1(0.8).beta2(0.9).epsilon(0.01).weight_decay(0.5);
            optimizer.add_group(&parameters, rule)?;

            let (mut expected, mut moments) = (vec![1.0; LENGTH], vec![(0.0, 0.0); LENGTH]);
            for step in 1..=3 {
                let rate = 0.1 / f64::from(step);
                optimizer.set_hyperparameters(0, optimizer.hyperparameters(0)?.learning_rate(rate))?;
                let gradient = |i: usize, rank: f64| (i as f64 * f64::from(step)).sin() + rank;
                let mine = Vec::from_iter((0..LENGTH).map(|i| gradient(i, context.rank() as f64)));
                reducer.submit([Gradient::dense(key, &mine)])?;
                reducer.finish()?;
                assert!(!optimizer.step(&mut parameters)?.skipped);
                for (i, (weight, (mean, square))) in expected.iter_mut().zip(&mut moments).enumerate() {
                    *mean = 0.8 * *mean + 0.2 * gradient(i, 0.5);
                    *square = 0.9 * *square + 0.1 * gradient(i, 0.5).powi(2);
                    let root = (*square / (1.0 - 0.9f64.powi(step))).sqrt() + 0.01;
                    *weight -= rate * (0.5 * *weight + *mean / (1.0 - 0.8f64.powi(step)) / root);
                }
                assert_close(&parameters[key], &expected);
            }
            let slice = optimizer.slice(key)?;
            let means = Vec::from_iter(moments.iter().map(|&(mean, _)| mean));
            let state = optimizer.state::<f64>(&parameters, key, "exp_avg")?;
            assert_eq!(state.len() < LENGTH, shard);
            let first = context.rank() * (LENGTH - state.len());
            assert_close(state, &means[first..][..state.len()]);
            assert_eq!(slice, first..first + state.len());
            assert_eq!(optimizer.steps(key)?, 3);
        }
    }

    fn eight_bit_state_is_close_and_survives_a_copy(context: 2) {
        const SHAPE: [usize; 2] = [100, 200];
        const LENGTH: usize = SHAPE[0] * SHAPE[1];
        let rule = Rule::Adam.defaults().learning_rate(0.01);
        let gradient = |i: usize, step: i32| (1.5 + (i as f32 * step as f32).sin()) * [1.0, -1.0][i % 2];
        let (mut expected, mut moments) = (vec![0.0f32; LENGTH], vec![(0.0, 0.0); LENGTH]);
        for step in 1..=6 {
            for (i, (weight, (mean, square))) in expected.iter_mut().zip(&mut moments).enumerate() {
                *mean = 0.9 * *mean + 0.1 * gradient(i, step);
                *square = 0.999 * *square + 0.001 * gradient(i, step).powi(2);
                let root = (*square / (1.0 - 0.999f32.powi(step))).sqrt() + 1e-8;
                *weight -= 0.01 * *mean / (1.0 - 0.9f32.powi(step)) / root;
            }
        }
        for shard in [false, true] {
            let mut results = Vec::new();
            for (bits, moves) in [(32, true), (8, false), (8, true)] {
                let mut parameters = Parameters::new(context.world())?;
                let key = parameters.add("weight", Tensor::<f32>::zeros(&SHAPE)?)?;
                let small = parameters.add("small", Tensor::<f32>::zeros(&[4095])?)?;
                let wide = parameters.add("wide", Tensor::<f64>::zeros(&[4096])?)?;
                parameters.commit()?;
                let mut reducer = Reducer::new(&parameters)?;
                let fresh = |parameters: &Parameters| {
                    let mut optimizer = Optimizer::builder().shard(shard).build(parameters)?;
                    optimizer.add_group(parameters, rule.state_bits(bits)).map(|_| optimizer)
                };
                let mut optimizer = fresh(&parameters)?;
                for step in 1..=6 {
                    let share = 0.5 + context.rank() as f32;
                    let mine = Vec::from_iter((0..LENGTH).map(|i| share * gradient(i, step)));
                    reducer.submit([Gradient::dense(key, &mine)])?;
                    reducer.finish()?;
                    optimizer.step(&mut parameters)?;
                    if moves && step == 3 {
                        let mut next = fresh(&parameters)?;
                        for name in ["exp_avg", "exp_avg_sq"] {
                            let values = optimizer.get_state::<f32>(&parameters, key, name)?;
                            next.set_state(&parameters, key, name, &values)?;
                        }
                        next.set_steps(key, 3)?;
                        optimizer = next;
                    }
                }
                assert_eq!(optimizer.hyperparameters(0)?.state_bits, bits);
                let found = [optimizer.state_bits(key)?, optimizer.state_bits(small)?, optimizer.state_bits(wide)?];
                assert_eq!(found, [bits, 32, 64]);

                let tolerance = if bits == 8 { 0.05 } else { 1e-4 };
                let close = |a: f32, b: f32| (a - b).abs() < tolerance * b.abs();
                assert!(parameters[key].iter().zip(&expected).all(|(&a, &b)| close(a, b)));
                let (slice, means) = (optimizer.slice(key)?, optimizer.get_state::<f32>(&parameters, key, "exp_avg")?);
                assert_eq!(means.shape(), if shard { vec![slice.len()] } else { SHAPE.to_vec() });
                assert!(means.iter().zip(&moments[slice]).all(|(&a, &(b, _))| close(a, b)));
                if bits == 8 {
                    assert!(optimizer.state::<i32>(&parameters, key, "packed")?.len() < means.len());
                    assert_fails(optimizer.state::<f32>(&parameters, key, "exp_avg"), Argument, "get_state");
                    assert_fails(optimizer.set_hyperparameters(0, rule), Argument, "state_bits");
                }
                assert_fails(optimizer.get_state::<f64>(&parameters, key, "exp_avg"), Argument, "Float32");
                assert_fails(optimizer.set_state(&parameters, key, "exp_avg", &vector(&[0.0f32])), Argument, "values is");
                results.push(Vec::from_iter(parameters[key].iter().map(|weight| weight.to_bits())));
            }
            assert!(results[0] != results[1] && results[1] == results[2]);
        }
    }

    fn groups_have_rules_of_their_own(context: 1) {
        let mut parameters = Parameters::new(context.world())?;
        let table = parameters.add_sparse("table", vector(&[1.0f32; 3]))?;
        let small = parameters.add("small", vector(&[Bf16::from_f32(1.0)]))?;
        parameters.commit()?;
        let mut optimizer = Optimizer::new(&parameters)?;
        let sgd = Rule::Sgd.defaults().learning_rate(0.5).maximize(true);
        assert_fails(optimizer.add_group(&parameters, sgd.beta1(0.5)), Argument, "beta1");
        assert_eq!(optimizer.add_group_of(&parameters, sgd, [table])?, 0);
        assert_eq!(optimizer.add_group_of(&parameters, Rule::Lion, [small])?, 1);
        assert_eq!((optimizer.hyperparameters(0)?, optimizer.hyperparameters(1)?.rule), (sgd, Rule::Lion));

        parameters.set_gradient(table, SparseTensor::from_rows(vec![2], vector(&[4.0f32]), 3)?)?;
        parameters.set_gradient(small, vector(&[Bf16::from_f32(3.0)]))?;
        optimizer.step(&mut parameters)?;
        assert!(parameters.take_gradient(table)?.is_some_and(|gradient| gradient.is_sparse()));
        optimizer.set_steps(small, 10)?;
        optimizer.step(&mut parameters)?;
        assert_eq!(parameters[table], [1.0, 1.0, 3.0]);
        assert_eq!(optimizer.state::<f32>(&parameters, small, "master")?, [1.0 - 1e-4 - 1e-4]);
        assert_eq!((optimizer.steps(table)?, optimizer.steps(small)?), (1, 11));
        assert_fails(optimizer.state::<f64>(&parameters, small, "master"), Argument, "Float32");

        let mut stranger = Parameters::new(context.world())?;
        assert_fails(optimizer.step(&mut stranger), Argument, "not the parameters");
        let _reducer = Reducer::new(&parameters)?;
        assert_fails(parameters.set_gradient(small, vector(&[Bf16(0)])), State, "has a reducer");
    }

    fn a_dynamic_loss_scale_stops_at_its_floor(context: 1) {
        let mut parameters = Parameters::new(context.world())?;
        let key = parameters.add("weight", vector(&[0.0f32]))?;
        parameters.commit()?;
        parameters.set_gradient(key, vector(&[f32::NAN]))?;
        let builder = Optimizer::builder().loss_scale(16.0).dynamic_loss_scale(true);
        let mut optimizer = builder.min_loss_scale(3.0).build(&parameters)?;
        optimizer.add_group(&parameters, Rule::Sgd)?;
        for scale in [8.0, 4.0, 3.0, 3.0] {
            assert_eq!(optimizer.step(&mut parameters)?.loss_scale, scale);
        }
    }

    fn the_report_tells_of_clipping_and_skipping(context: 1) {
        let mut parameters = Parameters::new(context.world())?;
        let key = parameters.add("weight", Tensor::<f64>::zeros(&[2])?)?;
        parameters.commit()?;
        let builder = Optimizer::builder().max_gradient_norm(1.0).finite_check(FiniteCheck::Always);
        let builder = builder.loss_scale(8.0).dynamic_loss_scale(true).max_skips(2);
        let builder = builder.growth_interval(1).growth_factor(4.0).backoff_factor(0.125);
        let mut optimizer = builder.build(&parameters)?;
        optimizer.add_group(&parameters, Rule::Sgd.defaults().learning_rate(1.0))?;
        assert_eq!((optimizer.report()?.loss_scale, optimizer.report()?.gradient_norm), (8.0, None));

        parameters.set_gradient(key, vector(&[24.0, 32.0]))?;
        let report = optimizer.step(&mut parameters)?;
        assert_eq!((report.gradient_norm, report.loss_scale, report.non_finite), (Some(5.0), 32.0, None));
        assert!((parameters[key][0] + 0.6).abs() < 1e-6 && (parameters[key][1] + 0.8).abs() < 1e-6);

        parameters.set_gradient(key, vector(&[f64::NAN, 0.0]))?;
        let report = optimizer.step(&mut parameters)?;
        assert_eq!((report.skipped, report.loss_scale, report.skips_in_a_row), (true, 4.0, 1));
        assert_eq!((report.non_finite, context.counters()?.skipped_steps), (Some(key.into()), 1));
        assert_fails(optimizer.step(&mut parameters), Diverged, "\"weight\"");
        optimizer.set_loss_scale(16.0, 0, 1)?;
        assert_eq!((optimizer.report()?.loss_scale, optimizer.report()?.skips_in_a_row), (16.0, 1));
    }
}
