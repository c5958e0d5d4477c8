//! Each check fires on a broker that deserves it, and the queues are deleted all the same.

use crate::against;
use crate::mock::{Mock, Quirk};

const FAULT: i32 = 3;
/// For the runs that end by waiting in vain.
const SOON: &str = "--timeout 1";

#[track_caller]
fn finds(quirk: Quirk, flags: &str, code: i32, saying: &str) {
    let mock = Mock::start(quirk);
    against(&mock, flags).assert_fails(code, saying);
    assert!(mock.state().queues.is_empty());
}

#[test]
fn a_lost_message_is_named() {
    finds(Quirk::Lose, SOON, FAULT, "lost: message 3 of publisher 0 never arrived (1 missing in all)");
}

#[test]
fn the_loss_of_the_last_message_fails_the_run() {
    finds(Quirk::Lose, &format!("{SOON} --pmessages 4"), 1, "the last messages are lost: 1 did not arrive");
}

#[test]
fn a_duplicate_is_found_even_at_the_very_end_or_still_in_the_queue() {
    finds(Quirk::Duplicate, "", FAULT, "duplicate: message 3 of publisher 0 arrived twice");
    finds(Quirk::Duplicate, "--pmessages 4", FAULT, "duplicate: message 3 of publisher 0 arrived twice");
    finds(Quirk::KeepCopy, "", FAULT, "the queues hold 1 more");
}

#[test]
fn reordering_is_found() {
    finds(Quirk::Reorder, "", FAULT, "reordered: message 3 of publisher 0 arrived after message 4");
}

#[test]
fn one_flipped_bit_is_found_anywhere_in_a_body() {
    finds(Quirk::FlipByte(2), "", FAULT, "corrupt: a message has no valid stamp");
    for (at, size) in [(0, 1), (16, 17), (150_000, 200_000), (199_999, 200_000)] {
        finds(Quirk::FlipByte(at), &format!("--size {size}"), FAULT, "corrupt: the body of message 3");
    }
}

#[test]
fn a_changed_size_key_or_property_is_found() {
    finds(Quirk::Truncate, "--size 100", FAULT, "a body has 99 bytes instead of 100");
    finds(Quirk::ChangeKey, "", FAULT, "the routing key of message 3");
    finds(Quirk::DropProperties, "--flag persistent", FAULT, "the properties of message 3");
    finds(Quirk::DropProperties, "--message-properties tenant=acme", FAULT, "the properties of message 3");
}

#[test]
fn a_message_in_the_wrong_queue_is_found() {
    finds(Quirk::Misroute, "--queues 2 --consumers 2", FAULT, "misrouted: message 3");
}

#[test]
fn a_message_that_was_never_sent_is_found() {
    let mock = Mock::start(Quirk::None);
    against(&mock, "--queue kept --consumers 0").json();
    against(&mock, "--queue kept --backlog 19 --prefilled --pmessages 0").assert_fails(FAULT, "invented: message 19");
}

#[test]
fn wrong_tags_are_found() {
    finds(Quirk::SkipTag, "", FAULT, "delivery tag 2 follows 0");
    finds(Quirk::ConfirmTwice, "--confirm 10", FAULT, "confirmed publish 4 twice");
    finds(Quirk::ConfirmUnsent, "--confirm 10", FAULT, "which was never sent");
}

#[test]
fn a_nack_or_a_missing_confirm_fails_the_run() {
    finds(Quirk::Nack, "--confirm 10", 1, "nacked publish 4");
    finds(Quirk::NeverConfirm, &format!("{SOON} --confirm 10"), 1, "stalled: no confirm for 1 s");
}

#[test]
fn a_broker_that_stays_blocked_is_an_error_with_its_reason() {
    finds(Quirk::Block, SOON, 1, "blocked publishing for 1 s: low on disk");
}

#[test]
fn a_broker_that_hangs_up_or_never_answers_is_an_error() {
    finds(Quirk::HangUp, "", 1, "127.0.0.1:");
    finds(Quirk::Mute, SOON, 1, "stalled: no answer for 1 s");
}

#[test]
fn a_feature_that_the_broker_ignores_is_a_refusal() {
    finds(Quirk::None, "--deduplicate", 4, "ignores the feature (duplicate: message 0");
}

#[test]
fn a_fault_in_the_load_beside_fails_the_run() {
    let mock = Mock::start(Quirk::Duplicate);
    let line = format!("--uri {} --pmessages 0", mock.uri());
    let child = crate::command(&line).arg("--beside=--backlog 20").spawn().unwrap();
    crate::wait(child).assert_fails(FAULT, "duplicate");
}
