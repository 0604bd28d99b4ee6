//! Turns the driver's events into the host's time.

use std::time::{Duration, Instant};

use device::{DriverEvent, Result};

use crate::context::Context;
use crate::driver::{Handle, Status, call};

/// The two clocks drift apart, and the driver gives differences in single precision.
const LONGEST_USE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Clock {
    /// An event whose time on the host is known.
    anchor: Option<(Handle, Instant)>,
    last_end: Option<Instant>,
}

impl Clock {
    pub fn take_times(&mut self, context: &Context, events: [DriverEvent; 2]) -> Result<Option<[Instant; 2]>> {
        let (driver, [start, end]) = (context.enter()?, events.map(|event| Handle(map::HostAddr(event.0).as_ptr())));
        let (mut duration, mut age) = (0.0, 0.0);
        // SAFETY: the events came from `record_event`, and the caller forgets them once it has their times.
        unsafe {
            match (driver.cuEventElapsedTime)(&mut duration, start, end) {
                Status::NOT_READY => return Ok(None),
                status => driver.check("cuEventElapsedTime", status)?,
            }
            let (anchor, time) = self.anchor(context)?;
            call!(driver, cuEventElapsedTime(&mut age, start, anchor))?;
            [start, end].into_iter().try_for_each(|event| call!(driver, cuEventDestroy_v2(event)))?;
            let positive = |milliseconds: f32| Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3);
            // The anchor's time is a little late, and each anchor's by a different amount.
            let end = (time + positive(duration - age) - positive(age - duration)).min(Instant::now());
            let start = Some(end - positive(duration)).max(self.last_end).unwrap_or(end);
            Ok(Some([start, *self.last_end.insert(end.max(start))]))
        }
    }

    /// Its stream is new and waits for no other, so the event is reached at once.
    fn anchor(&mut self, context: &Context) -> Result<(Handle, Instant)> {
        const NON_BLOCKING: u32 = 1;
        if let Some(anchor) = self.anchor.filter(|(_, time)| time.elapsed() < LONGEST_USE) {
            return Ok(anchor);
        }
        let (driver, [mut stream, mut event]) = (context.enter()?, [Handle::default(); 2]);
        // SAFETY: each handle is made before it is used, and not used after it is destroyed.
        unsafe {
            self.anchor.take().map_or(Ok(()), |(old, _)| call!(driver, cuEventDestroy_v2(old)))?;
            call!(driver, cuStreamCreate(&mut stream, NON_BLOCKING))?;
            call!(driver, cuEventCreate(&mut event, 0))?;
            call!(driver, cuEventRecord(event, stream))?;
            call!(driver, cuStreamSynchronize(stream))?;
            let anchor = *self.anchor.insert((event, Instant::now()));
            call!(driver, cuStreamDestroy_v2(stream)).map(|()| anchor)
        }
    }
}
