//! Errors that say what happened, where, and what to do.

use std::fmt::{self, Write};

use events::{Cause, Event, Failure, Frame};
use map::Site;
use sys::source;

pub type Result<T> = std::result::Result<T, Error>;

/// Boxed, so that a `Result` costs the paths that succeed one word.
#[derive(Debug)]
pub struct Error(Box<Failure>);

impl Error {
    #[cold]
    pub fn new(message: impl fmt::Display) -> Self {
        let message = message.to_string();
        let (stack, device_stack, related, notes) = Default::default();
        Self(Box::new(Failure { cause: Cause::Other, message, stack, device_stack, related, notes, help: None }))
    }

    pub fn caused_by(mut self, cause: Cause) -> Self {
        self.0.cause = cause;
        self
    }

    pub fn with_stack(mut self, stack: Vec<Site>) -> Self {
        self.0.stack = stack;
        self
    }

    pub fn with_device_stack(mut self, stack: Vec<Frame>) -> Self {
        self.0.device_stack = stack;
        self
    }

    pub fn related(mut self, text: impl fmt::Display, site: Site) -> Self {
        if site != Site::default() {
            self.0.related.push((text.to_string(), site));
        }
        self
    }

    pub fn note(mut self, text: impl fmt::Display) -> Self {
        self.0.notes.push(text.to_string());
        self
    }

    pub fn help(mut self, text: impl fmt::Display) -> Self {
        self.0.help = Some(text.to_string());
        self
    }

    /// Names the construct during which it happened, unless an inner one is named already.
    #[cold]
    pub fn at(mut self, site: Site) -> Self {
        if self.0.stack.is_empty() {
            self.0.stack.push(site);
        }
        self
    }

    pub fn failure(&self) -> &Failure {
        &self.0
    }

    /// Prints the error and ends the process.
    #[cold]
    pub fn stop(self) -> ! {
        events::emit(|| Event::Failed(self.failure()));
        sys::diagnostics::fatal(self)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Failure { message, stack, related, notes, help, .. } = self.failure();
        let mut text = message.clone();
        if let Some(place) = source::describe(stack) {
            write!(text, "\n  --> {place}")?;
        }
        for (sentence, site) in related {
            write!(
                text,
                "\n  note: {sentence} {}",
                source::describe(&[*site]).unwrap_or_else(|| "an unknown place".into())
            )?;
        }
        notes.iter().try_for_each(|note| write!(text, "\n  note: {note}"))?;
        help.iter().try_for_each(|help| write!(text, "\n  help: {help}"))?;
        out.write_str(&text)
    }
}

/// For entry points and threads that have nobody to return an error to.
pub trait OrStop<T> {
    fn or_stop(self, site: Site) -> T;
}

impl<T> OrStop<T> for Result<T> {
    #[inline]
    fn or_stop(self, site: Site) -> T {
        self.unwrap_or_else(|error| error.at(site).stop())
    }
}
