"""
    Channel(peer, name; group=default_context().world, max_message_bytes, partition)

This end of the ordered, two-way connection `name` to rank `peer` of `group`. One task may send
while another receives. With a `partition`, the group of this stage's tensor-parallel ranks, opening
and receiving are collective over it.
"""
struct Channel <: Member
    reference::Reference
    groups::Vector{Group}
    peer::Int
    name::String

    function Channel(peer::Integer, name::Name; group::Group=default_context().world,
                     partition::Union{Group,Nothing}=nothing, others...)
        options = assign!(defaults(gw_channel_options_init, gw_channel_options()), values(others))
        reference = collectively(partition === nothing ? () : (partition,)) do
            borrowing(partition) do address
                options.partition = address
                create(gw_channel_create, group, peer, name, options)
            end
        end
        return new(reference, own(group, partition), peer, String(name))
    end
end

details(channel::Channel) = "$(channel.peer), $(repr(channel.name))"

"""
    send(channel, message; wait=true)

Sends the entries that a [`Message`](@ref), tuple or vector has now. Leave their memory alone until
the send has completed; a large one completes only as the peer receives it.
"""
send(channel::Channel, message::Message; wait::Bool=true) =
    start(gw_channel_send, channel.groups, wait, nothing, channel, message, GW_STREAM_NONE)

send(channel::Channel, entries::Union{Tuple,AbstractVector}; wait::Bool=true) =
    Message(message -> send(channel, message; wait), entries)

"""
    receive!(channel, message; reply_to=nothing, wait=true)

Replaces the entries of `message` with the next that the peer sent. If `reply_to` is the message
that was sent, they must be a [`reply`](@ref) to it.
"""
function receive!(channel::Channel, message::Message; reply_to::Union{Message,Nothing}=nothing,
                  wait::Bool=true)
    arguments = (channel, message, reply_to, GW_STREAM_NONE)
    return start(gw_channel_receive, channel.groups, wait, message, arguments...)
end

"""
    receive(channel; reply_to=nothing) -> Message

Waits for the next message.
"""
function receive(channel::Channel; reply_to::Union{Message,Nothing}=nothing)
    message = Message()
    receive!(channel, message; reply_to)
    count_unseen(stored_bytes(message))
    return message
end
