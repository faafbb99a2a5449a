//! An approval keeps its real arguments until it closes. Whatever is sent out has the redacted ones.

use std::sync::Arc;

use super::{Approval, Resolution};
use crate::domain::json::Json;
use crate::domain::redact::RedactedApproval;

impl Approval {
    /// Puts the redacted values in place of the real ones.
    pub fn redact(&mut self) {
        let Some(redacted) = self.progress.redacted.take() else { return };
        let RedactedApproval { args, edit, reason, compared, .. } = *redacted;
        (self.args, self.reason, self.compared) = (args, reason, compared);
        if edit.is_some() {
            *self.edit_mut() = edit;
        }
        self.progress.is_redacted = true;
    }

    /// As a stream, a notification or an export shows it.
    pub fn shown(self: &Arc<Self>) -> Arc<Self> {
        let mut shown = self.clone();
        if shown.progress.redacted.is_some() {
            Arc::make_mut(&mut shown).redact();
        }
        shown
    }

    /// Redacting may have made the two sets of arguments equal.
    pub fn is_edited(&self) -> bool {
        let has_edit = self.edited_args().or(self.progress.edit.as_ref()).is_some();
        *self.current_args() != self.args || (self.progress.is_redacted && has_edit)
    }

    /// Where its latest edit is.
    pub(in crate::domain) fn edit_mut(&mut self) -> &mut Option<Json> {
        match &mut self.progress.resolution {
            Some((_, Resolution::Approved { edited_args, .. })) => edited_args,
            _ => &mut self.progress.edit,
        }
    }

    pub(super) fn note_redacted_edit(&mut self, edit: Option<Json>) {
        match &mut self.progress.redacted {
            Some(redacted) => redacted.edit = edit,
            None if edit.is_none() => {}
            // Only the edit holds anything to redact.
            none => {
                let (args, reason) = (self.args.clone(), self.reason.clone());
                let compared = self.compared.clone();
                *none = Some(Box::new(RedactedApproval {
                    args,
                    edit,
                    reason,
                    compared,
                    real_context: None,
                }));
            }
        }
    }
}
