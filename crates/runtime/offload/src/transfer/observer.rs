//! Tells the tools about one stream's work.
//!
//! A stream with a clock of its own is not waited for. Its work goes between two of the driver's events, and the tools
//! hear of its end when the program next waits.

use std::collections::VecDeque;
use std::time::Instant;

use device::{DriverEvent, Result, Transfer};
use events::{Direction, Event, Needs, Origin, Phase, Work};
use map::{DeviceAddr, HostRange, Note, Plan};

#[derive(Clone, Copy)]
enum News {
    Timed(Work),
    Released(HostRange, DeviceAddr),
}

#[derive(Default)]
pub(crate) struct Observer {
    /// Oldest first.
    pending: VecDeque<(Origin, News, [DriverEvent; 2])>,
    /// Whether the stream may be running, or waiting for, something that changes the device's memory.
    pub is_behind_kernel: bool,
}

impl Observer {
    #[cold]
    pub fn transfer<T: Transfer + ?Sized>(
        &mut self,
        stream: &mut T,
        origin: Origin,
        transfer: events::Transfer,
        start: impl FnOnce(&mut T) -> Result<()>,
    ) -> Result<()> {
        let events::Transfer { direction, payload, host, .. } = transfer;
        self.keep_in_step(stream)?;
        let transfer = events::Transfer { is_behind_kernel: self.is_behind_kernel, ..transfer };
        events::emit(|| Event::Transfer { origin, transfer, phase: Phase::Before });
        self.is_behind_kernel |= direction == Direction::Within;
        self.time(stream, origin, Work::Transfer { direction, payload, len: host.len }, start)?;
        if direction == Direction::ToHost && !events::needs(Needs::LOCKSTEP) {
            // Its directive waits for a download anyway, unless that is on a queue and goes to page-locked memory.
            if origin.queue.is_some() && stream.submit()? {
                return Ok(());
            }
            stream.finish()?;
        }
        self.keep_in_step(stream)?;
        events::emit(|| Event::Transfer { origin, transfer, phase: Phase::After });
        Ok(())
    }

    #[cold]
    pub fn launch<T: Transfer + ?Sized>(
        &mut self,
        stream: &mut T,
        origin: Origin,
        kernel: device::Kernel,
        [sent_len, private_len]: [usize; 2],
        start: impl FnOnce(&mut T) -> Result<()>,
    ) -> Result<()> {
        self.keep_in_step(stream)?;
        events::emit(|| Event::Launch { origin, sent_len, private_len, phase: Phase::Before });
        self.is_behind_kernel = true;
        self.time(stream, origin, Work::Kernel(kernel.0), start)?;
        self.keep_in_step(stream)?;
        events::emit(|| Event::Launch { origin, sent_len, private_len, phase: Phase::After });
        Ok(())
    }

    /// Tells of the entries that have left with `plan`, once the stream's work so far has completed.
    #[inline]
    pub fn release<T: Transfer + ?Sized>(&mut self, stream: &mut T, plan: &Plan, origin: Origin) -> Result<()> {
        for note in plan.notes.iter().flatten() {
            let Note::Removed { host, device } = *note else { continue };
            let is_late = events::needs(Needs::TIMES) && !events::needs(Needs::LOCKSTEP);
            match if is_late { stream.record_event()?.zip(stream.record_event()?) } else { None } {
                Some(events) => self.pending.push_back((origin, News::Released(host, device), events.into())),
                None => events::emit(|| Event::Released { origin, host, device }),
            }
        }
        Ok(())
    }

    fn keep_in_step(&mut self, stream: &mut (impl Transfer + ?Sized)) -> Result<()> {
        if events::needs(Needs::LOCKSTEP) {
            stream.finish().and_then(|()| self.report_finished(stream))
        } else {
            Ok(())
        }
    }

    fn time<T: Transfer + ?Sized>(
        &mut self,
        stream: &mut T,
        origin: Origin,
        work: Work,
        begin: impl FnOnce(&mut T) -> Result<()>,
    ) -> Result<()> {
        if !events::needs(Needs::TIMES) {
            return begin(stream);
        }
        if let Some(start) = stream.record_event()? {
            begin(stream)?;
            self.pending.extend(stream.record_event()?.map(|end| (origin, News::Timed(work), [start, end])));
            return Ok(());
        }
        // Such a stream serves no queue directly, so no directive is held up that would not wait anyway.
        stream.finish()?;
        let start = Instant::now();
        begin(stream).and_then(|()| stream.finish())?;
        events::emit(|| Event::Timed { origin, work, start, end: Instant::now() });
        self.is_behind_kernel = false;
        Ok(())
    }

    /// The stream has just been waited for.
    #[cold]
    pub fn report_finished(&mut self, stream: &mut (impl Transfer + ?Sized)) -> Result<()> {
        self.is_behind_kernel = false;
        self.report_completed(stream)
    }

    pub fn report_completed(&mut self, stream: &mut (impl Transfer + ?Sized)) -> Result<()> {
        while let Some(&(origin, news, events)) = self.pending.front()
            && let Some([start, end]) = stream.take_times(events)?
        {
            self.pending.pop_front();
            events::emit(|| match news {
                News::Timed(work) => Event::Timed { origin, work, start, end },
                News::Released(host, device) => Event::Released { origin, host, device },
            });
        }
        Ok(())
    }
}
