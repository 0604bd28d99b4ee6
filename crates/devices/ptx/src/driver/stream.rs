//! Streams, events and host functions.

use std::ffi::{c_int, c_uint};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::context::{current, usable};
use super::{Handle, Handles, IN_CALLBACK, Out, code, entries};
use crate::context::Context;
use crate::error::{Error, Result, require};
use crate::stream::{Mark, Stream, Work};

/// The null stream means this one too.
pub const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;
const NON_BLOCKING: c_uint = 1;
const DISABLE_TIMING: c_uint = 2;
const EVENT_FLAGS: c_uint = 0b111;

type Callback = extern "C" fn(stream: Handle, status: c_int, data: usize);

#[derive(Clone)]
struct Event {
    context: Arc<Context>,
    is_timed: bool,
    /// Its latest record, and when the stream reached that.
    record: Option<(Mark, Arc<OnceLock<Instant>>)>,
}

static STREAMS: Handles<(Arc<Context>, Arc<Stream>)> = Handles::new();
static EVENTS: Handles<Event> = Handles::new();

pub fn forget(context: &Arc<Context>) {
    STREAMS.remove_where(|(owner, _)| Arc::ptr_eq(owner, context));
    EVENTS.remove_where(|event| Arc::ptr_eq(&event.context, context));
}

/// A stream that was created knows its context; the default ones are the current context's.
fn find(handle: Handle) -> Result<(Arc<Context>, Arc<Stream>)> {
    match handle {
        0 | LEGACY => current().map(|context| (context.clone(), context.legacy.clone())),
        PER_THREAD => Err(Error::NotSupported),
        _ => STREAMS.get(handle),
    }
}

/// A stream of the current context, which has not faulted.
pub fn for_work(handle: Handle) -> Result<(Arc<Context>, Arc<Stream>)> {
    let (current, (context, stream)) = (usable()?, find(handle)?);
    require(Arc::ptr_eq(&current, &context), Error::InvalidHandle).map(|()| (context, stream))
}

fn create(handle: Out<Handle>, flags: c_uint) -> Result {
    let context = usable()?;
    require(flags <= NON_BLOCKING, Error::InvalidValue)?;
    handle.set_with(|| Ok(STREAMS.add((context.clone(), context.new_stream(flags != NON_BLOCKING)))))
}

/// `function` gets the context's state when its turn comes.
fn call_on_host(handle: Handle, function: impl FnOnce(Result) + Send + 'static) -> Result {
    let (context, stream) = find(handle)?;
    context.health()?;
    let own = context.clone();
    let work = move || {
        IN_CALLBACK.set(true);
        function(own.health());
        IN_CALLBACK.set(false);
    };
    context.submit(&stream, Vec::new(), Work::Host(Box::new(work))).map(drop)
}

impl Event {
    fn mark(&self) -> Option<&Mark> {
        self.record.as_ref().map(|(mark, _)| mark)
    }

    fn time(&self) -> Result<Instant> {
        let (mark, time) = self.record.as_ref().filter(|_| self.is_timed).ok_or(Error::InvalidHandle)?;
        self.context.query(Some(mark))?;
        time.get().copied().ok_or(Error::NotReady)
    }
}

entries! {
    fn cuStreamCreate(handle: Out<Handle>, flags: c_uint) {
        create(handle, flags)
    }

    /// There is one priority, to which all are clamped.
    fn cuStreamCreateWithPriority(handle: Out<Handle>, flags: c_uint, _priority: c_int) {
        create(handle, flags)
    }

    /// Its work still runs.
    fn cuStreamDestroy_v2(handle: Handle) {
        STREAMS.remove(handle).map(drop)
    }

    fn cuStreamQuery(handle: Handle) {
        let (context, stream) = find(handle)?;
        context.query(stream.pending().as_ref())
    }

    fn cuStreamSynchronize(handle: Handle) {
        let (context, stream) = find(handle)?;
        if Arc::ptr_eq(&stream, &context.legacy) {
            // The legacy stream is not done before the blocking streams are.
            context.enqueue(&stream, || ())?;
        }
        context.wait_for(stream.pending().as_ref())
    }

    /// It waits for the event's record as of now, and for nothing if there is none.
    fn cuStreamWaitEvent(handle: Handle, event: Handle, flags: c_uint) {
        let ((context, stream), event) = (find(handle)?, EVENTS.get(event)?);
        require(flags == 0, Error::InvalidValue)?;
        context.health()?;
        context.submit(&stream, event.mark().cloned().into_iter().collect(), Work::Device(Box::new(|| ()))).map(drop)
    }

    /// The callback runs after a fault too, and is told of it.
    fn cuStreamAddCallback(handle: Handle, callback: Option<Callback>, data: usize, flags: c_uint) {
        let callback = callback.filter(|_| flags == 0).ok_or(Error::InvalidValue)?;
        call_on_host(handle, move |health| callback(handle, code(health), data))
    }

    /// The function does not run after a fault.
    fn cuLaunchHostFunc(handle: Handle, function: Option<extern "C" fn(usize)>, data: usize) {
        let function = function.ok_or(Error::InvalidValue)?;
        call_on_host(handle, move |health| _ = health.map(|()| function(data)))
    }

    fn cuEventCreate(handle: Out<Handle>, flags: c_uint) {
        let context = usable()?;
        require(flags & !EVENT_FLAGS == 0, Error::InvalidValue)?;
        handle.set_with(|| Ok(EVENTS.add(Event { context, is_timed: flags & DISABLE_TIMING == 0, record: None })))
    }

    fn cuEventDestroy_v2(handle: Handle) {
        EVENTS.remove(handle).map(drop)
    }

    fn cuEventRecord(handle: Handle, stream: Handle) {
        let (event, (context, stream)) = (EVENTS.get(handle)?, find(stream)?);
        require(Arc::ptr_eq(&event.context, &context), Error::InvalidHandle)?;
        context.health()?;
        let time = Arc::new(OnceLock::new());
        let reached = time.clone();
        let mark = context.enqueue(&stream, move || _ = reached.set(Instant::now()))?;
        EVENTS.put(handle, Event { record: Some((mark, time)), ..event });
        Ok(())
    }

    fn cuEventQuery(handle: Handle) {
        EVENTS.get(handle).and_then(|event| event.context.query(event.mark()))
    }

    fn cuEventSynchronize(handle: Handle) {
        EVENTS.get(handle).and_then(|event| event.context.wait_for(event.mark()))
    }

    fn cuEventElapsedTime | cuEventElapsedTime_v2(milliseconds: Out<f32>, start: Handle, end: Handle) {
        let (start, end) = (EVENTS.get(start)?.time()?, EVENTS.get(end)?.time()?);
        milliseconds.set(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
    }
}
