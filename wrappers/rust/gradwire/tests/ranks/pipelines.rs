use std::thread;

use gradwire::ErrorKind::{Argument, Mismatch};
use gradwire::{
    Action, Channel, Flags, Message, Optimizer, Parameters, Result, Rule, Schedule, ScheduleKind,
    SparseTensor, Tensor,
};

use crate::support::{assert_fails, on_ranks, vector};

fn message_of(values: &[f32], flags: Flags) -> Result<Message> {
    let mut message = Message::new()?;
    message.add(vector(values), flags)?;
    Ok(message)
}

on_ranks! {
    fn messages_describe_themselves_and_get_replies(context: 2) {
        let mut channel = Channel::new(context.world(), 1 - context.rank(), "activations")?;
        if context.rank() == 0 {
            let mut output = Message::new()?;
            output.add(Tensor::from_vec(vec![1.0f32, 2.0], &[2, 1])?, Flags::NEEDS_GRADIENT)?;
            output.add_none()?.add(SparseTensor::from_rows(vec![4], vector(&[7u8]), 5)?, Flags::NONE)?;
            assert_fails(output.add(vector(&[1u8]), Flags::NEEDS_GRADIENT), Argument, "entry 3");
            let reply = channel.start_receive(Some(&output))?;
            channel.send(&output)?;
            let reply = reply.wait()?;
            assert_eq!((reply.len(), &reply.dense::<f32>(0)?[..]), (3, &[-1.0, -2.0][..]));
            output.clear()?;
            assert_fails(channel.receive(Some(&output)), Mismatch, "the reply has 3 entries");
        } else {
            let input = channel.receive(None)?;
            let flags = Vec::from_iter(input.iter().map(|(_, flags)| flags.needs_gradient));
            assert_eq!(flags, [true, false, false]);
            let rows = input.entry(2)?.0.unwrap().sparse::<u8>()?;
            assert_eq!((rows.shape(), rows.indices(), rows.values()), (&[5][..], &[4][..], &[7][..]));
            assert_fails(input.dense::<f32>(1), Argument, "entry 1: it is \"none\"");
            assert_fails(input.dense::<f64>(0), Argument, "entry 0: it is dense Float32 [2, 1]");
            assert_fails(input.entry(3), Argument, "no entry 3");
            let mut gradient = input.dense::<f32>(0)?.try_clone()?;
            gradient.iter_mut().for_each(|value| *value = -*value);
            let reply = input.reply([Some(gradient.into()), None, None])?;
            assert_eq!(reply.dense::<f32>(0)?.shape(), [2, 1]);
            channel.send(&reply)?;
            channel.send(&reply)?;
        }
    }

    fn one_thread_sends_while_another_receives(context: 2) {
        let (rank, peer) = (context.rank(), 1 - context.rank());
        let values = |rank: usize, round: usize| vec![(10 * rank + round) as f32; 300_000];
        let (mut sender, mut receiver) = Channel::new(context.world(), peer, "both ways")?.split();
        let sending = thread::spawn(move || {
            (0..4).try_for_each(|round| sender.send(&message_of(&values(rank, round), Flags::NONE)?))
        });
        // All are kept, so none may share a buffer with a later one.
        let messages: Vec<_> = (0..4).map(|_| receiver.receive(None)).collect::<Result<_>>()?;
        for (round, message) in messages.iter().enumerate() {
            assert!(message.dense::<f32>(0)?[..] == values(peer, round));
        }
        sending.join().unwrap()?;
    }

    fn a_message_past_the_limit_is_refused(context: 2) {
        let builder = Channel::builder().max_message_bytes(100);
        let mut channel = builder.build(context.world(), 1 - context.rank(), "small")?;
        if context.rank() == 0 {
            drop(channel.start_send(&message_of(&[0.0; 1000], Flags::NONE)?)?);
        }
        assert!(channel.receive(None).unwrap_err().to_string().contains("max_message_bytes"));
    }

    fn partitioned_entries_travel_in_slices(context: 4) {
        let (pipeline, partition) = context.world().grid(2)?;
        let builder = Channel::builder().partition(&partition);
        let mut channel = builder.build(&pipeline, 1 - pipeline.rank(), "sliced")?;
        let flags = Flags::PARTITIONED;
        let both = flags | Flags::NEEDS_GRADIENT;
        assert!(both.partitioned && both.needs_gradient && !flags.needs_gradient);
        if pipeline.rank() == 0 {
            // The senders' copies differ, to show whose slice is whose.
            channel.send(&message_of(&[partition.rank() as f32; 64], flags)?)?;
        } else {
            let message = channel.receive(None)?;
            assert_eq!(message.entry(0)?.1, flags);
            assert_eq!(message.dense::<f32>(0)?[..], [[0.0; 32], [1.0; 32]].concat());
        }
        context.close()?;
    }

    fn tied_weights_share_a_gradient_that_counts_once(context: 2) {
        let (pipeline, replicas) = context.world().grid(2)?;
        let mut parameters = Parameters::new(&replicas)?;
        let table = parameters.add_sparse("table", Tensor::<f32>::zeros(&[2])?)?;
        parameters.commit()?;
        parameters.tie(table, &pipeline)?;
        let builder = Optimizer::builder().max_gradient_norm(100.0).stages(&pipeline);
        let mut optimizer = builder.build(&parameters)?;
        optimizer.add_group(&parameters, Rule::Sgd.defaults().learning_rate(1.0))?;
        let (row, value) = (pipeline.rank() as i64, 3.0 + pipeline.rank() as f32);
        parameters.set_gradient(table, SparseTensor::from_rows(vec![row], vector(&[value]), 2)?)?;
        parameters.sum_tied()?;
        assert_eq!(optimizer.step(&mut parameters)?.gradient_norm, Some(5.0));
        assert_eq!(parameters[table], [-3.0, -4.0]);
        assert_eq!(parameters.take_gradient(table)?.unwrap().sparse::<f32>()?.values(), [3.0, 4.0]);
    }
}

#[test]
fn schedules_list_their_instructions() -> Result<()> {
    let passes = |schedule: Schedule| -> String {
        let letter = |action| match action {
            Action::Forward => "F",
            Action::Backward => "B",
            Action::BackwardInputs => "I",
            Action::BackwardWeights => "W",
            _ => "",
        };
        schedule.iter().map(|instruction| letter(instruction.action)).collect()
    };
    assert_eq!(passes(Schedule::new(ScheduleKind::GPipe, 1, 2, 3)?), "FFFBBB");
    assert_eq!(passes(Schedule::new(ScheduleKind::OneFOneB, 0, 2, 3)?), "FFBFBB");
    assert_eq!(passes(Schedule::new(ScheduleKind::ZeroBubble, 0, 2, 1)?), "FIW");
    assert_eq!(passes(Schedule::with_stages(ScheduleKind::Interleaved, 0, 2, 1, 4)?), "FFBB");
    let last = Schedule::with_stages(ScheduleKind::Forward, 2, 3, 1, 3)?;
    let found = Vec::from_iter(last.iter().map(|it| (it.action, it.stage, it.microbatch, it.peer)));
    assert_eq!(found, [(Action::ReceiveActivations, 2, 0, Some(1)), (Action::Forward, 2, 0, None)]);
    assert_fails(Schedule::new(ScheduleKind::GPipe, 2, 2, 1), Argument, "rank");
    Ok(())
}
