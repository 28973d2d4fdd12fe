use klamm_protocol::ResponseError::*;

use super::*;

const IDENTITY: Identity = Identity { id: 7, epoch: 3 };
const LICENCE: Licence = Licence { identity: IDENTITY, protocol: Protocol::First };

fn ready() -> Machine {
    let mut machine = Machine::new();
    machine.on_initialized(Ok(LICENCE));
    machine
}

fn committing() -> Machine {
    let mut machine = ready();
    machine.end(None, true, false);
    machine
}

fn refusal<T>(code: ResponseError) -> Result<T> {
    Err(Error::refused(code, None))
}

fn failure(machine: &Machine) -> (ErrorKind, bool) {
    let error = machine.outcome().unwrap().as_ref().unwrap_err();
    (error.kind(), error.may_be_stored())
}

#[test]
fn new_instance_waits_out_the_old_one_s_transaction() {
    let mut machine = Machine::new();
    machine.on_initialized(refusal(ConcurrentTransactions));
    assert_eq!(machine.step(), Some(Step::Initialize(None)));
}

#[test]
fn transaction_that_never_started_ends_without_a_request() {
    let mut machine = ready();
    machine.end(None, false, false);
    assert!(machine.step().is_none() && machine.outcome().unwrap().is_ok());
}

#[test]
fn clean_commit_keeps_the_epoch_and_a_resent_one_does_not() {
    let mut clean = committing();
    clean.on_ended(Ok(None));
    assert_eq!(clean.licence().unwrap(), LICENCE);

    let mut resent = committing();
    resent.on_ended(Err(Error::new(ErrorKind::Connection, "cut")));
    resent.on_ended(Ok(None));
    assert!(resent.outcome().unwrap().is_ok());
    assert_eq!(resent.step(), Some(Step::Initialize(Some(IDENTITY))));
}

#[test]
fn second_protocol_takes_the_identity_that_the_end_gives() {
    let (mut machine, next) = (committing(), Identity { id: 8, epoch: 0 });
    machine.on_ended(Ok(Some(next)));
    assert_eq!(machine.licence().unwrap().identity, next);
}

#[test]
fn unclear_answer_leaves_only_the_same_commit() {
    let mut machine = committing();
    machine.on_ended(refusal(UnknownServerError));
    machine.end(Some(Error::new(ErrorKind::Usage, "dropped")), true, false);
    assert!(machine.outcome().is_none() && machine.licence().is_err());
    assert_eq!(machine.step(), Some(Step::End(LICENCE, Verdict::Commit)));
}

#[test]
fn doomed_transaction_aborts_and_only_then_takes_a_new_epoch() {
    let mut machine = ready();
    machine.end(Some(Error::refused(OutOfOrderSequenceNumber, None).aborting(true)), true, false);
    assert_eq!(machine.step(), Some(Step::End(LICENCE, Verdict::Abort)));
    machine.on_ended(Ok(None));
    assert_eq!(
        (machine.step(), failure(&machine)),
        (Some(Step::Initialize(Some(IDENTITY))), (ErrorKind::Aborted, false))
    );
}

#[test]
fn fencing_is_final_and_after_doubt_leaves_the_outcome_unknown() {
    for is_in_doubt in [false, true] {
        let mut machine = committing();
        machine.on_ended(refusal(if is_in_doubt {
            RequestTimedOut
        } else {
            CoordinatorLoadInProgress
        }));
        machine.on_ended(refusal(ProducerFenced));
        assert_eq!((machine.step(), failure(&machine)), (None, (ErrorKind::Fenced, is_in_doubt)));
        assert_eq!(machine.licence().unwrap_err().kind(), ErrorKind::Fenced);
    }
}

#[test]
fn stale_epoch_is_final_unless_the_transaction_may_have_timed_out() {
    for (may_have_timed_out, step) in
        [(false, None), (true, Some(Step::End(LICENCE, Verdict::Abort)))]
    {
        let mut machine = ready();
        machine.end(
            Some(Error::refused(InvalidProducerEpoch, None).aborting(true)),
            true,
            may_have_timed_out,
        );
        assert_eq!(machine.step(), step);
    }
}

#[test]
fn coordinator_that_has_aborted_settles_a_doubt() {
    let mut machine = committing();
    machine.on_ended(Err(Error::new(ErrorKind::Connection, "down")));
    machine.on_ended(refusal(InvalidTxnState));
    assert_eq!(failure(&machine), (ErrorKind::Aborted, false));
}
