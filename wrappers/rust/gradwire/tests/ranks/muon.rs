use gradwire::ErrorKind::Argument;
use gradwire::{Gradient, Hyperparameters, Optimizer, Parameters, Reducer, Rule, Tensor};

use crate::support::{assert_close, assert_fails, on_ranks};

/// Of row-major matrices, the first of which has `rows`.
fn product(a: &[f64], b: &[f64], rows: usize) -> Vec<f64> {
    let inner = a.len() / rows;
    let columns = b.len() / inner;
    let entry = |i, j| (0..inner).map(|k| a[i * inner + k] * b[k * columns + j]).sum();
    (0..rows * columns).map(|at| entry(at / columns, at % columns)).collect()
}

fn mix(p: f64, a: &[f64], q: f64, b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| p * a + q * b).collect()
}

/// One step of one matrix.
fn step(rule: Hyperparameters, rows: usize, weights: &mut [f64], buffer: &mut [f64], g: &[f64]) {
    let (columns, m) = (g.len() / rows, rule.momentum);
    buffer.copy_from_slice(&mix(m, buffer, 1.0 - m, g));
    let mut x = if rule.nesterov { mix(m, buffer, 1.0 - m, g) } else { buffer.to_vec() };
    let norm = x.iter().map(|x| x * x).sum::<f64>().sqrt().max(rule.epsilon);
    x.iter_mut().for_each(|x| *x /= norm);
    for _ in 0..rule.ns_steps {
        let transposed = Vec::from_iter((0..x.len()).map(|at| x[at % rows * columns + at / rows]));
        let gram = product(&x, &transposed, rows);
        let sum = mix(rule.ns_b, &gram, rule.ns_c, &product(&gram, &gram, rows));
        x = mix(rule.ns_a, &x, 1.0, &product(&sum, &x, rows));
    }
    let size = match rule.match_rms_adamw {
        true => 0.2 * (rows.max(columns) as f64).sqrt(),
        false => (rows as f64 / columns as f64).max(1.0).sqrt(),
    };
    let rate = rule.learning_rate;
    weights.copy_from_slice(&mix(1.0 - rate * rule.weight_decay, weights, -rate * size, &x));
}

on_ranks! {
    fn muon_follows_its_formula_whole_or_sharded(context: 2) {
        let usual = Rule::Muon.defaults().learning_rate(0.1);
        let other = usual.momentum(0.5).nesterov(false).ns_steps(2).ns_a(2.0).ns_b(-1.5).ns_c(0.5);
        // Each with the rows and columns of its matrices. The second lies on both ranks if sharded.
        let cases: [(&[usize], _, _, _); 6] = [
            (&[12, 5], usual, 12, 5),
            (&[6, 1500], usual, 6, 1500),
            (&[3, 8, 4], usual, 8, 4),
            (&[16, 3, 2, 2], usual, 16, 12),
            (&[9, 2, 3], other.matrix_dimensions(3), 9, 6),
            (&[4, 7], other.match_rms_adamw(true), 4, 7),
        ];
        for shard in [false, true] {
            for (shape, rule, rows, columns) in cases {
                let (length, each) = (shape.iter().product(), rows * columns);
                let (mut expected, mut buffer) = (vec![1.0; length], vec![0.0; length]);
                let mut parameters = Parameters::new(context.world())?;
                let key = parameters.add("weight", Tensor::from_vec(expected.clone(), shape)?)?;
                parameters.commit()?;
                let mut reducer = Reducer::new(&parameters)?;
                let mut optimizer = Optimizer::builder().shard(shard).build(&parameters)?;
                optimizer.add_group(&parameters, rule)?;
                assert_eq!(optimizer.hyperparameters(0)?, rule);
                for turn in 1..=3 {
                    let gradient = |rank: f64| {
                        Vec::from_iter((0..length).map(|i| ((i * i * turn) as f64).sin() + rank - 0.5))
                    };
                    reducer.submit([Gradient::dense(key, &gradient(context.rank() as f64))])?;
                    reducer.finish()?;
                    optimizer.step(&mut parameters)?;
                    let matrices = expected.chunks_mut(each).zip(buffer.chunks_mut(each));
                    for ((weights, buffer), mean) in matrices.zip(gradient(0.5).chunks(each)) {
                        step(rule, rows, weights, buffer, mean);
                    }
                    assert_close(&parameters[key], &expected);
                }
                let kept = optimizer.get_state::<f64>(&parameters, key, "momentum_buffer")?;
                assert_close(&kept, &buffer[optimizer.slice(key)?]);
            }
        }
    }

    fn muon_has_its_defaults_and_refuses_what_it_cannot_do(context: 1) {
        let muon = Rule::Muon.defaults();
        assert_eq!((muon.momentum, muon.nesterov, muon.ns_steps, muon.ns_a), (0.95, true, 5, 3.4445));
        let mut parameters = Parameters::new(context.world())?;
        parameters.add("bias", Tensor::<f32>::zeros(&[4])?)?;
        parameters.commit()?;
        let mut optimizer = Optimizer::new(&parameters)?;
        assert_fails(optimizer.add_group(&parameters, muon), Argument, "needs matrices");
        assert_fails(optimizer.add_group(&parameters, muon.state_bits(8)), Argument, "only 32");
        assert_fails(optimizer.add_group(&parameters, muon.ns_steps(usize::MAX)), Argument, "ns_steps");
    }
}
