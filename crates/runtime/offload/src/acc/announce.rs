//! Tells OpenACC's tools where constructs start and end.

use device::{DeviceType, Result};
use events::openacc::{self, Action, Construct, Kind, Step};
use events::{Event, Needs, Phase};

/// `None` unless a tool is listening.
#[inline]
pub(super) fn construct(kind: Kind, device_type: DeviceType, number: usize) -> Option<Construct> {
    events::needs(Needs::OPENACC).then_some(Construct {
        kind,
        device_type: device_type.0,
        device_number: number as i32,
        queue: None,
    })
}

#[inline(always)]
pub(super) fn step<T>(
    construct: &mut Option<Construct>,
    step: Step,
    is_implicit: bool,
    work: impl FnOnce(&mut Option<Construct>) -> Result<T>,
) -> Result<T> {
    around(construct, |phase| Action::Step(step, phase), is_implicit, work)
}

/// Does `work` between the two phases of an action. What it learns of the construct goes into the second.
#[inline(always)]
pub(super) fn around<'a, T>(
    construct: &mut Option<Construct>,
    action: impl Fn(Phase) -> Action<'a>,
    is_implicit: bool,
    work: impl FnOnce(&mut Option<Construct>) -> Result<T>,
) -> Result<T> {
    let tell = |construct: &Option<Construct>, phase| {
        if let Some(construct) = *construct {
            events::announce(&[Event::OpenAcc(openacc::Event { construct, is_implicit, action: action(phase) })]);
        }
    };
    tell(construct, Phase::Before);
    let value = work(construct)?;
    tell(construct, Phase::After);
    Ok(value)
}
