import type { MeteredCall } from './call.js';

/**
 * Passes a provider's stream on, and settles `call` however it ends. `read` sees each part first,
 * finishes the call at the last, and says whether the reader gets the part.
 *
 * The source is read at its own pace. A reader that walks away cancels nothing, and the call must
 * still be charged.
 */
export function relay<Part>(
  call: MeteredCall,
  source: ReadableStream<Part>,
  read: (part: Part) => Promise<boolean>,
  atEnd?: () => Promise<void>,
): ReadableStream<Part> {
  const reader = source.getReader();
  const unread: Part[] = [];
  let wake = () => {};
  let ending: { error?: unknown } | undefined;

  async function pump(): Promise<void> {
    const stop = () => void reader.cancel(call.signal.reason).catch(() => {});
    // Settling starts at once, so that whatever the caller does next waits for it.
    const onAbort = () => (void call.breakOff(call.signal.reason), stop());
    call.signal.addEventListener('abort', onAbort);
    try {
      for (;;) {
        call.signal.throwIfAborted();
        const next = await reader.read();
        call.signal.throwIfAborted();
        if (next.done) break;
        if (await read(next.value)) unread.push(next.value);
        wake();
      }
      await atEnd?.();
      await call.breakOff('the stream ended early');
      ending = {};
    } catch (error) {
      stop();
      await call.breakOff(error);
      ending = { error: call.signal.aborted ? call.signal.reason : error };
    }
    call.signal.removeEventListener('abort', onAbort);
    wake();
  }

  void pump();
  return new ReadableStream<Part>(
    {
      async pull(controller) {
        while (unread.length === 0 && !ending) await new Promise<void>((woken) => (wake = woken));
        if (unread.length > 0) controller.enqueue(unread.shift()!);
        else if ('error' in ending!) controller.error(ending.error);
        else controller.close();
      },
      cancel: (reason) => call.cut(reason ?? new Error('the reader cancelled the stream')),
    },
    // An error drops what is queued, so nothing is queued before it is asked for.
    { highWaterMark: 0 },
  );
}
