import { SqlError, SqlState } from '../errors.js';
import { FrameScanner, type FrameHandler } from '../wire/frames.js';
import { describeFrameType } from '../wire/messages.js';
import { clientProtocolViolation, FrontendType } from '../wire/frontend-messages.js';

const KNOWN_TYPES = new Set<number>(
  Object.values(FrontendType).filter((type) => type !== FrontendType.password),
);

export interface ClientFrameHandler extends Pick<FrameHandler, 'frame' | 'rest'> {
  /** How much of a frame of this type is needed at once, if not all of it. The rest is streamed. */
  headBytes?(type: number): number | undefined;
}

/** Cuts a logged-in client's bytes into frames. One that must be held whole may be at most `maxBytes`. */
export function clientScanner(handler: ClientFrameHandler, maxBytes: number): FrameScanner {
  const checkType = (type: number): void => {
    if (!KNOWN_TYPES.has(type))
      throw clientProtocolViolation(`unknown message type ${describeFrameType(type)}`);
  };
  return new FrameScanner(
    {
      frame(type, bytes, start, end) {
        checkType(type);
        handler.frame(type, bytes, start, end);
      },
      streamsAfter(type, bodyBytes) {
        checkType(type);
        const headBytes = handler.headBytes?.(type);
        if (headBytes !== undefined || bodyBytes <= maxBytes) return headBytes;
        throw new SqlError(SqlState.overLimit, `a message of ${bodyBytes} bytes is over limits.requestBytes`);
      },
      rest: (bytes, start, end) => handler.rest?.(bytes, start, end),
      oversized: () => undefined,
      impossibleLength: clientProtocolViolation,
    },
    maxBytes,
  );
}
