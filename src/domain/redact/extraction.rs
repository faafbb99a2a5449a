//! Redacting what an extraction records, if it is part of a run.

use super::{Part, Redactor};
use crate::domain::extraction::{AttemptEnd, ExtractionEvent};

impl Redactor {
    pub fn extraction_event(&mut self, event: &mut ExtractionEvent) {
        match event {
            ExtractionEvent::Started { prompt, .. } => self.string(prompt),
            ExtractionEvent::Answered(result) => {
                self.text(&mut result.text);
                match &mut result.outcome {
                    AttemptEnd::Invalid(errors) => {
                        errors.iter_mut().for_each(|own| self.string(own))
                    }
                    AttemptEnd::Refused(why) => self.string(why),
                    AttemptEnd::Failed(failure) => self.string(&mut failure.message),
                    AttemptEnd::Valid | AttemptEnd::Truncated => {}
                }
            }
            ExtractionEvent::Ended { ending, output } => {
                self.text(&mut ending.error);
                ending.is_redacted = self.replace(output, Part::Other).is_some();
            }
            ExtractionEvent::Asking(_) | ExtractionEvent::DeliveryQueued(_) => {}
        }
    }
}
