use std::ptr;

use crate::error::check;
use crate::ffi::{Handle, NO_STREAM, filled, integer, setters, text};
use crate::group::turns;
use crate::request::{RequestOut, Work};
use crate::{Group, Message, Request, Result, sys};

/// This end of a named, ordered, two-way connection between two ranks.
#[derive(Debug)]
pub struct Channel {
    sender: Sender,
    receiver: Receiver,
}

/// The half of a [`Channel`] that sends.
#[derive(Debug)]
pub struct Sender(Handle<sys::gw_channel>);

/// The half of a [`Channel`] that receives.
#[derive(Debug)]
pub struct Receiver(Handle<sys::gw_channel>);

/// The options of a [`Channel`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ChannelBuilder {
    raw: sys::gw_channel_options,
    partition: Option<Group>,
}

// SAFETY: the one pointer in `raw` stays null.
unsafe impl Send for ChannelBuilder {}
// SAFETY: likewise.
unsafe impl Sync for ChannelBuilder {}

impl Default for ChannelBuilder {
    fn default() -> Self {
        // SAFETY: the call is thread safe, and the struct is the header's.
        let raw = unsafe { filled(|raw, size| sys::gw_channel_options_init(raw, size)) };
        Self { raw: raw.expect("the library knows this struct"), partition: None }
    }
}

impl ChannelBuilder {
    setters! {
        /// A larger message is refused on arrival. By default 16 GiB.
        max_message_bytes: usize,
    }

    /// This stage's tensor-parallel ranks. Opening and receiving are then collective over them.
    pub fn partition(self, partition: &Group) -> Self {
        Self { partition: Some(partition.clone()), ..self }
    }

    /// Opens this end of the channel `name` to rank `peer` of `group`.
    pub fn build(self, group: &Group, peer: usize, name: &str) -> Result<Channel> {
        let (peer, name) = (integer(peer, "peer")?, text(name, "name")?);
        let partition = self.partition.as_ref().map_or(ptr::null_mut(), Group::as_raw);
        let raw = sys::gw_channel_options { partition, ..self.raw };
        let _turns = turns(self.partition.iter().chain([group]))?;
        // SAFETY: it is this thread's turn. Afterwards the channel has groups of its own.
        let handle = unsafe {
            Handle::new(|it| sys::gw_channel_create(group.as_raw(), peer, name.as_ptr(), &raw, it))
        }?;
        Ok(Channel { sender: Sender(handle.retain()?), receiver: Receiver(handle) })
    }
}

impl Channel {
    /// Opens this end of the channel `name` to rank `peer` of `group`, without waiting for the other.
    pub fn new(group: &Group, peer: usize, name: &str) -> Result<Self> {
        Self::builder().build(group, peer, name)
    }

    /// A channel with a size limit or a partition.
    pub fn builder() -> ChannelBuilder {
        ChannelBuilder::default()
    }

    /// Its halves, so that one thread can send while another receives.
    pub fn split(self) -> (Sender, Receiver) {
        (self.sender, self.receiver)
    }

    /// See [`Sender::send`].
    pub fn send(&mut self, message: &Message) -> Result<()> {
        self.sender.send(message)
    }

    /// See [`Sender::start_send`].
    pub fn start_send(&mut self, message: &Message) -> Result<Request> {
        self.sender.start_send(message)
    }

    /// See [`Receiver::receive`].
    pub fn receive(&mut self, reply_to: Option<&Message>) -> Result<Message> {
        self.receiver.receive(reply_to)
    }

    /// See [`Receiver::start_receive`].
    pub fn start_receive(&mut self, reply_to: Option<&Message>) -> Result<Request<Message>> {
        self.receiver.start_receive(reply_to)
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_channel {
        self.sender.0.raw()
    }
}

impl Sender {
    /// Sends the entries that `message` has now. A large one completes as the peer receives it.
    pub fn send(&mut self, message: &Message) -> Result<()> {
        self.call(message, ptr::null_mut())
    }

    /// Starts [`Self::send`]. The message may be read, added to or dropped meanwhile.
    pub fn start_send(&mut self, message: &Message) -> Result<Request> {
        // SAFETY: the library keeps the entries alive, and nothing can write to them.
        Ok(Request::new(unsafe { Work::start(|out| self.call(message, out)) }?, ()))
    }

    fn call(&mut self, message: &Message, out: RequestOut) -> Result<()> {
        // SAFETY: this thread has the message, and is the only one that sends.
        check(unsafe { sys::gw_channel_send(self.0.raw(), message.as_raw(), NO_STREAM, out) })
    }
}

impl Receiver {
    /// Waits for the next message. Given `reply_to`, it must be a [reply](Message::reply) to that.
    pub fn receive(&mut self, reply_to: Option<&Message>) -> Result<Message> {
        let mut message = Message::new()?;
        self.call(&message, reply_to, ptr::null_mut())?;
        message.read_entries()?;
        Ok(message)
    }

    /// Starts [`Self::receive`].
    pub fn start_receive(&mut self, reply_to: Option<&Message>) -> Result<Request<Message>> {
        let message = Message::new()?;
        // SAFETY: the library keeps the message alive, and the request hides it meanwhile.
        let work = unsafe { Work::start(|out| self.call(&message, reply_to, out)) }?;
        Ok(Request::new(work, message).then(Message::read_entries))
    }

    fn call(&mut self, empty: &Message, forward: Option<&Message>, out: RequestOut) -> Result<()> {
        let forward = forward.map_or(ptr::null_mut(), Message::as_raw);
        // SAFETY: this thread has the messages, and is the only one that receives.
        check(unsafe {
            sys::gw_channel_receive(self.0.raw(), empty.as_raw(), forward, NO_STREAM, out)
        })
    }
}
