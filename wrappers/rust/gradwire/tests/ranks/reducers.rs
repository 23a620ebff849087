use std::time::Duration;

use gradwire::ErrorKind::{Argument, State};
use gradwire::{Bf16, Context, DType, Divisor, Gradient, Key, Parameters, Reducer, Result, Tensor};

use crate::support::{assert_fails, on_both_transports, on_ranks};

/// A table of 4 rows of 2, and two vectors of 2.
fn model(context: &Context) -> Result<(Parameters, [Key<f32>; 3])> {
    let mut parameters = Parameters::new(context.world())?;
    let keys = [
        parameters.add_sparse("table", Tensor::zeros(&[4, 2])?)?,
        parameters.add("weight", Tensor::zeros(&[2])?)?,
        parameters.add("bias", Tensor::zeros(&[2])?)?,
    ];
    parameters.commit()?;
    Ok((parameters, keys))
}

fn average(parameters: &mut Parameters, key: Key<f32>) -> Result<Vec<f32>> {
    Ok(parameters.gradient(key)?.expect("a gradient").dense()?.to_vec())
}

on_both_transports! {
    fn a_wire_dtype_rounds_only_what_crosses_between_hosts(context: 2) {
        let (fine, has_hosts) = (1.0 + 1.0 / 4096.0, context.info().transport == "ucx");
        for dtype in [DType::Float32, DType::Bfloat16] {
            let mut parameters = Parameters::new(context.world())?;
            let key = parameters.add("weight", Tensor::<f32>::zeros(&[5000])?)?;
            assert_fails(parameters.set_wire_dtype(DType::Float16), Argument, "wire_dtype");
            parameters.set_wire_dtype(dtype)?;
            parameters.commit()?;
            assert_fails(parameters.set_wire_dtype(dtype), State, "before any parameter");
            let mut reducer = Reducer::new(&parameters)?;
            reducer.submit([Gradient::dense(key, &[fine; 5000])])?;
            reducer.finish()?;
            let expected = if has_hosts && dtype == DType::Bfloat16 { 1.0 } else { fine };
            assert_eq!(average(&mut parameters, key)?, [expected; 5000]);
        }
        let counters = context.counters()?;
        assert_eq!(counters.connections, u64::from(has_hosts));
        assert!(counters.messages_sent > 0 || !has_hosts);
    }
}

on_ranks! {
    fn sixteen_bits_add_up_in_f32_unless_less_is_asked_for(context: 1) {
        let (large, one) = ([Bf16::from_f32(256.0)], [Bf16::from_f32(1.0)]);
        for (narrow, expected) in [(false, 260.0), (true, 256.0)] {
            let mut parameters = Parameters::new(context.world())?;
            let key = parameters.add("weight", Tensor::zeros(&[1])?)?;
            parameters.commit()?;
            let mut reducer = Reducer::builder().accumulate_in_16_bits(narrow).build(&parameters)?;
            for term in [large, one, one, one] {
                reducer.accumulate([Gradient::dense(key, &term)])?;
            }
            reducer.submit([Gradient::dense(key, &one)])?;
            reducer.finish()?;
            assert_eq!(f32::from(reducer.buffer(&parameters, key)?[0]), expected);
        }

        let (mut sum, mut master) = (Tensor::from_vec(large.to_vec(), &[1])?, [0.0]);
        (0..4).try_for_each(|_| sum.accumulate(&one, &mut master, &context))?;
        assert_eq!((f32::from(sum[0]), master), (260.0, [260.0]));
        assert_fails(sum.accumulate(&one, &mut [0.0; 2], &context), Argument, "2 elements");
    }

    fn a_window_averages_what_was_accumulated_and_submitted(context: 2) {
        let (mut parameters, [table, weight, bias]) = model(&context)?;
        let mut reducer = Reducer::builder().bucket_bytes(1).build(&parameters)?;
        let rank = context.rank() as i64;
        for window in [1.0, 2.0] {
            let mut values = [window, 2.0 * rank as f32];
            reducer.accumulate([Gradient::rows(table, &[3], &values), Gradient::dense(weight, &values)])?;
            reducer.submit([Gradient::dense(weight, &values), Gradient::rows(table, &[rank], &values)])?;
            values.fill(f32::NAN);
            reducer.finish()?;
            assert!(values.iter().all(|value| value.is_nan()));
            assert_eq!(average(&mut parameters, weight)?, [2.0 * window, 2.0]);
            let rows = parameters.gradient(table)?.unwrap();
            assert_eq!(rows.sparse::<f32>()?.indices(), [0, 1, 3]);
            let half = window / 2.0;
            assert_eq!(rows.sparse::<f32>()?.values(), [half, 0.0, half, 1.0, window, 1.0]);
            assert!(parameters.gradient(bias)?.is_none());
            assert_eq!(reducer.used()?, [true, true, false]);
        }
        reducer.accumulate([Gradient::dense(bias, &[9.0, 9.0])])?;
        reducer.clear()?;
        reducer.finish()?;
        assert_eq!(reducer.used()?, [false; 3]);
    }

    fn a_buffer_is_refused_while_it_is_in_flight(context: 2) {
        let (parameters, [table, weight, bias]) = model(&context)?;
        let mut reducer = Reducer::builder().bucket_bytes(1).build(&parameters)?;
        assert_fails(reducer.buffers(&parameters, [bias, bias]), Argument, "named twice");
        assert_fails(reducer.buffer(&parameters, table), Argument, "no buffer");
        reducer.buffer(&parameters, bias)?.fill(context.rank() as f32);
        reducer.submit([Gradient::in_buffer(bias)])?;
        assert_fails(reducer.buffer(&parameters, bias), State, "\"bias\": its buffer is in flight");
        assert_fails(reducer.used(), State, "not finished");
        reducer.buffer(&parameters, weight)?.fill(4.0);
        reducer.accumulate([Gradient::in_buffer(weight)])?;

        if context.rank() == 1 {
            context.world().barrier()?;
        }
        reducer.start_finish()?;
        assert_fails(reducer.buffer(&parameters, weight), State, "in flight");
        assert_fails(reducer.submit([Gradient::in_buffer(weight)]), State, "`wait` for it");
        if context.rank() == 0 {
            assert!(!reducer.wait(Some(Duration::ZERO))?);
            context.world().barrier()?;
        }
        assert!(reducer.wait(None)?);
        assert_eq!(reducer.buffers(&parameters, [weight, bias])?, [[4.0; 2], [0.5; 2]]);
    }

    fn a_rank_without_data_joins(context: 2) {
        let (mut parameters, [_, weight, _]) = model(&context)?;
        let mut reducer = Reducer::builder().divisor(Divisor::Active).build(&parameters)?;
        if context.rank() == 0 {
            reducer.submit([Gradient::dense(weight, &[3.0, 5.0])])?;
            reducer.finish()?;
        } else {
            reducer.start_join()?;
            reducer.wait(None)?;
        }
        assert_eq!((reducer.active()?, average(&mut parameters, weight)?), (1, vec![3.0, 5.0]));
        reducer.join()?;
        assert_eq!(reducer.active()?, 0);
    }

    fn a_refused_gradient_is_named_and_changes_nothing(context: 1) {
        let (mut parameters, [table, weight, bias]) = model(&context)?;
        let (stranger, [_, foreign, _]) = model(&context)?;
        let mut reducer = Reducer::builder().require_all(true).build(&parameters)?;
        let late = parameters.add("late", Tensor::<f32>::zeros(&[2])?)?;
        let ones = [1.0; 2];
        for (bad, kind, words) in [
            (Gradient::dense(bias, &ones[..1]), Argument, "\"bias\": 1 elements do not make"),
            (Gradient::rows(table, &[0, 1], &ones), Argument, "\"table\": 2 elements do not make"),
            (Gradient::rows(table, &[4], &ones), Argument, "index 4"),
            (Gradient::rows(bias, &[0, 1], &ones), Argument, "\"bias\" takes a gradient that is dense"),
            (Gradient::in_buffer(table), Argument, "\"table\" takes sparse gradients"),
            (Gradient::dense(weight, &ones), Argument, "named twice"),
            (Gradient::dense(foreign, &ones), Argument, "another parameter list"),
            (Gradient::dense(late, &ones), State, "added after the reducer"),
        ] {
            assert_fails(reducer.submit([Gradient::dense(weight, &ones), bad]), kind, words);
        }
        assert_fails(reducer.buffer(&stranger, weight), Argument, "not the parameters");
        reducer.submit([Gradient::dense(weight, &ones), Gradient::rows(table, &[], &[])])?;
        assert_fails(reducer.submit([Gradient::dense(weight, &ones)]), State, "submitted already");
        assert_fails(reducer.finish(), State, "\"bias\" got no gradient");
        reducer.buffer(&parameters, bias)?.fill(2.0);
        reducer.submit([Gradient::in_buffer(bias)])?;
        reducer.finish()?;
        assert_eq!(average(&mut parameters, weight)?, ones);
    }

    fn parameters_are_found_by_name_and_broadcast(context: 2) {
        let (mut parameters, [_, weight, bias]) = model(&context)?;
        assert_eq!(parameters.key::<f32>("bias")?.index(), 2);
        assert_fails(parameters.key::<f64>("bias"), Argument, "\"bias\": it is dense Float32 [2]");
        assert_fails(parameters.key::<f32>("absent"), Argument, "no parameter \"absent\"");
        parameters[weight].fill(context.rank() as f32);
        parameters.broadcast(1)?;
        parameters[bias].fill(5.0 + context.rank() as f32);
        let parameters = parameters.start_broadcast(0)?.wait()?;
        assert_eq!([&parameters[weight], &parameters[bias]], [[1.0; 2], [5.0; 2]]);
        let (name, weights) = parameters.into_weights().remove(2);
        assert_eq!((&*name, &weights.dense::<f32>()?[..]), ("bias", &[5.0; 2][..]));
    }
}

#[test]
#[should_panic = "another parameter list"]
fn indexing_with_another_lists_key_panics() {
    let context = Context::new().unwrap();
    let ((parameters, _), (_, [key, ..])) = (model(&context).unwrap(), model(&context).unwrap());
    let _ = &parameters[key];
}
