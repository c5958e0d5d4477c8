//! Every method that RabbitMQ speaks, in both directions.
//!
//! Names are checked to be UTF-8, except in the methods that carry content: those are hot, and take any bytes.

use super::Table;
use super::wire::{DecodeError, LongStr, Reader, Writer};

/// A method's class and number. The default, zero and zero, blames no method.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MethodId {
    pub class: u16,
    pub method: u16,
}

impl MethodId {
    /// The id at the start of a method frame's payload.
    #[inline]
    pub fn of(payload: &[u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(payload);
        Ok(Self { class: reader.read()?, method: reader.read()? })
    }
}

pub trait Encode {
    /// Appends the payload of a method frame.
    fn encode(&self, out: &mut Vec<u8>);
}

macro_rules! methods {
    ($($class:literal $method:literal $text:literal $name:ident $(<$a:lifetime>)? { $($field:ident: $type:ty),* })*) => {
        $(
            #[doc = concat!("`", $text, "`")]
            #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
            pub struct $name $(<$a>)? { $(pub $field: $type),* }

            impl $(<$a>)? $name $(<$a>)? {
                pub const ID: MethodId = MethodId { class: $class, method: $method };

                /// Decodes a payload that starts with this method's id.
                #[inline]
                pub fn parse(payload: &$($a)? [u8]) -> Result<Self, DecodeError> {
                    let mut reader = Reader::new(payload);
                    reader.take(size_of::<MethodId>())?;
                    let method = Self { $($field: reader.read()?),* };
                    reader.finish()?;
                    Ok(method)
                }
            }

            impl $(<$a>)? Encode for $name $(<$a>)? {
                #[inline]
                fn encode(&self, out: &mut Vec<u8>) {
                    let mut writer = Writer::new(out);
                    writer.write::<u32>($class << 16 | $method);
                    $(writer.write(self.$field);)*
                }
            }
        )*

        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Method<'a> { $($name($name $(<$a>)?)),* }

        impl<'a> Method<'a> {
            /// Decodes the payload of a method frame.
            #[inline]
            pub fn parse(payload: &'a [u8]) -> Result<Self, DecodeError> {
                match MethodId::of(payload)? {
                    $($name::ID => $name::parse(payload).map(Self::$name),)*
                    unknown => Err(DecodeError::UnknownMethod(unknown)),
                }
            }

            pub fn id(&self) -> MethodId {
                match self { $(Self::$name(_) => $name::ID),* }
            }

            pub fn name(&self) -> &'static str {
                match self { $(Self::$name(_) => $text),* }
            }
        }

        impl Encode for Method<'_> {
            fn encode(&self, out: &mut Vec<u8>) {
                match self { $(Self::$name(method) => method.encode(out)),* }
            }
        }
    };
}

methods! {
    10 10 "connection.start" ConnectionStart<'a> {
        major: u8, minor: u8, properties: Table<'a>, mechanisms: LongStr<'a>, locales: LongStr<'a>
    }
    10 11 "connection.start-ok" ConnectionStartOk<'a> {
        properties: Table<'a>, mechanism: &'a str, response: LongStr<'a>, locale: &'a str
    }
    10 20 "connection.secure" ConnectionSecure<'a> { challenge: LongStr<'a> }
    10 21 "connection.secure-ok" ConnectionSecureOk<'a> { response: LongStr<'a> }
    10 30 "connection.tune" ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 }
    10 31 "connection.tune-ok" ConnectionTuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 }
    10 40 "connection.open" ConnectionOpen<'a> { vhost: &'a str, reserved: &'a str, insist: bool }
    10 41 "connection.open-ok" ConnectionOpenOk<'a> { reserved: &'a str }
    10 50 "connection.close" ConnectionClose<'a> { code: u16, text: &'a str, class: u16, method: u16 }
    10 51 "connection.close-ok" ConnectionCloseOk {}
    10 60 "connection.blocked" ConnectionBlocked<'a> { reason: &'a str }
    10 61 "connection.unblocked" ConnectionUnblocked {}
    10 70 "connection.update-secret" ConnectionUpdateSecret<'a> { secret: LongStr<'a>, reason: &'a str }
    10 71 "connection.update-secret-ok" ConnectionUpdateSecretOk {}

    20 10 "channel.open" ChannelOpen<'a> { reserved: &'a str }
    20 11 "channel.open-ok" ChannelOpenOk<'a> { reserved: LongStr<'a> }
    20 20 "channel.flow" ChannelFlow { active: bool }
    20 21 "channel.flow-ok" ChannelFlowOk { active: bool }
    20 40 "channel.close" ChannelClose<'a> { code: u16, text: &'a str, class: u16, method: u16 }
    20 41 "channel.close-ok" ChannelCloseOk {}

    30 10 "access.request" AccessRequest<'a> {
        realm: &'a str, exclusive: bool, passive: bool, active: bool, write: bool, read: bool
    }
    30 11 "access.request-ok" AccessRequestOk { ticket: u16 }

    40 10 "exchange.declare" ExchangeDeclare<'a> {
        ticket: u16, exchange: &'a str, kind: &'a str, passive: bool, durable: bool, auto_delete: bool,
        internal: bool, nowait: bool, arguments: Table<'a>
    }
    40 11 "exchange.declare-ok" ExchangeDeclareOk {}
    40 20 "exchange.delete" ExchangeDelete<'a> { ticket: u16, exchange: &'a str, if_unused: bool, nowait: bool }
    40 21 "exchange.delete-ok" ExchangeDeleteOk {}
    40 30 "exchange.bind" ExchangeBind<'a> {
        ticket: u16, destination: &'a str, source: &'a str, key: &'a str, nowait: bool, arguments: Table<'a>
    }
    40 31 "exchange.bind-ok" ExchangeBindOk {}
    40 40 "exchange.unbind" ExchangeUnbind<'a> {
        ticket: u16, destination: &'a str, source: &'a str, key: &'a str, nowait: bool, arguments: Table<'a>
    }
    40 51 "exchange.unbind-ok" ExchangeUnbindOk {}

    50 10 "queue.declare" QueueDeclare<'a> {
        ticket: u16, queue: &'a str, passive: bool, durable: bool, exclusive: bool, auto_delete: bool,
        nowait: bool, arguments: Table<'a>
    }
    50 11 "queue.declare-ok" QueueDeclareOk<'a> { queue: &'a str, messages: u32, consumers: u32 }
    50 20 "queue.bind" QueueBind<'a> {
        ticket: u16, queue: &'a str, exchange: &'a str, key: &'a str, nowait: bool, arguments: Table<'a>
    }
    50 21 "queue.bind-ok" QueueBindOk {}
    50 30 "queue.purge" QueuePurge<'a> { ticket: u16, queue: &'a str, nowait: bool }
    50 31 "queue.purge-ok" QueuePurgeOk { messages: u32 }
    50 40 "queue.delete" QueueDelete<'a> { ticket: u16, queue: &'a str, if_unused: bool, if_empty: bool, nowait: bool }
    50 41 "queue.delete-ok" QueueDeleteOk { messages: u32 }
    50 50 "queue.unbind" QueueUnbind<'a> {
        ticket: u16, queue: &'a str, exchange: &'a str, key: &'a str, arguments: Table<'a>
    }
    50 51 "queue.unbind-ok" QueueUnbindOk {}

    60 10 "basic.qos" BasicQos { size: u32, count: u16, global: bool }
    60 11 "basic.qos-ok" BasicQosOk {}
    60 20 "basic.consume" BasicConsume<'a> {
        ticket: u16, queue: &'a str, consumer: &'a str, no_local: bool, no_ack: bool, exclusive: bool,
        nowait: bool, arguments: Table<'a>
    }
    60 21 "basic.consume-ok" BasicConsumeOk<'a> { consumer: &'a str }
    60 30 "basic.cancel" BasicCancel<'a> { consumer: &'a str, nowait: bool }
    60 31 "basic.cancel-ok" BasicCancelOk<'a> { consumer: &'a str }
    60 40 "basic.publish" BasicPublish<'a> {
        ticket: u16, exchange: &'a [u8], key: &'a [u8], mandatory: bool, immediate: bool
    }
    60 50 "basic.return" BasicReturn<'a> { code: u16, text: &'a str, exchange: &'a [u8], key: &'a [u8] }
    60 60 "basic.deliver" BasicDeliver<'a> {
        consumer: &'a [u8], tag: u64, redelivered: bool, exchange: &'a [u8], key: &'a [u8]
    }
    60 70 "basic.get" BasicGet<'a> { ticket: u16, queue: &'a str, no_ack: bool }
    60 71 "basic.get-ok" BasicGetOk<'a> { tag: u64, redelivered: bool, exchange: &'a [u8], key: &'a [u8], messages: u32 }
    60 72 "basic.get-empty" BasicGetEmpty<'a> { reserved: &'a str }
    60 80 "basic.ack" BasicAck { tag: u64, multiple: bool }
    60 90 "basic.reject" BasicReject { tag: u64, requeue: bool }
    60 100 "basic.recover-async" BasicRecoverAsync { requeue: bool }
    60 110 "basic.recover" BasicRecover { requeue: bool }
    60 111 "basic.recover-ok" BasicRecoverOk {}
    60 120 "basic.nack" BasicNack { tag: u64, multiple: bool, requeue: bool }

    85 10 "confirm.select" ConfirmSelect { nowait: bool }
    85 11 "confirm.select-ok" ConfirmSelectOk {}

    90 10 "tx.select" TxSelect {}
    90 11 "tx.select-ok" TxSelectOk {}
    90 20 "tx.commit" TxCommit {}
    90 21 "tx.commit-ok" TxCommitOk {}
    90 30 "tx.rollback" TxRollback {}
    90 31 "tx.rollback-ok" TxRollbackOk {}
}
