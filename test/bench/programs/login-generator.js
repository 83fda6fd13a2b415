// Logs in to a port on loopback, over and over, in a batch for each IPC message, and replies with the batch's
// result. It closes with RST: sockets left in TIME_WAIT would use up the ports, and cap the rate at about 500 a
// second.
import { createHash, createHmac, pbkdf2Sync, randomUUID } from 'node:crypto';
import { connect } from 'node:net';

const PROTOCOL_3 = 196_608;
const AUTH = { ok: 0, cleartext: 3, sasl: 10, saslContinue: 11, saslFinal: 12 };
const [AUTHENTICATION, ERROR, READY] = Buffer.from('REZ');
const STALL_MS = 60_000;

const readBuffer = Buffer.allocUnsafeSlow(65_536);
const derivedKeys = new Map();
const hmac = (key, text) => createHmac('sha256', key).update(text).digest();

function keysOf(password, salt, iterations) {
  const id = `${password},${salt},${iterations}`;
  if (!derivedKeys.has(id)) {
    const salted = pbkdf2Sync(password, Buffer.from(salt, 'base64'), Number(iterations), 32, 'sha256');
    const clientKey = hmac(salted, 'Client Key');
    const storedKey = createHash('sha256').update(clientKey).digest();
    derivedKeys.set(id, { clientKey, storedKey, serverKey: hmac(salted, 'Server Key') });
  }
  return derivedKeys.get(id);
}

/** Frames are built as latin1 text, one character to a byte. */
const int32 = (value) =>
  String.fromCharCode(value >>> 24, (value >> 16) & 255, (value >> 8) & 255, value & 255);
const frame = (type, body) => type + int32(body.length + 4) + body;

/** Calls `done` once: with nothing at ReadyForQuery, or else with the cause. */
function logIn(port, database, { user, password }, done) {
  let unread, firstMessage, signature;
  let proven = false;
  let ended = false;
  const socket = connect({ host: '127.0.0.1', port, onread: { buffer: readBuffer, callback: receive } });
  const send = (type, body) => socket.write(frame(type, body), 'latin1');
  socket.on('error', (error) => end(error.message));
  socket.on('end', () => end('the server closed the connection'));
  send('', `${int32(PROTOCOL_3)}user\0${user}\0database\0${database}\0\0`);

  function end(failure) {
    if (ended) return;
    ended = true;
    if (failure) socket.destroy();
    else socket.resetAndDestroy();
    done(failure);
  }

  function receive(length) {
    const fresh = readBuffer.subarray(0, length);
    const bytes = unread ? Buffer.concat([unread, fresh]) : fresh;
    let at = 0;
    while (!ended && at + 5 <= bytes.length) {
      const next = at + 1 + bytes.readUInt32BE(at + 1);
      if (next > bytes.length) break;
      const type = bytes[at];
      if (type === AUTHENTICATION) authenticate(bytes.readUInt32BE(at + 5), bytes.latin1Slice(at + 9, next));
      else if (type === ERROR) end(/\0M([^\0]*)/.exec(bytes.latin1Slice(at + 5, next))[1]);
      else if (type === READY) end(proven ? undefined : 'the login ended without a check of the password');
      at = next;
    }
    unread = at < bytes.length ? Buffer.from(bytes.subarray(at)) : undefined;
  }

  function authenticate(step, text) {
    if (step === AUTH.cleartext) {
      proven = true;
      send('p', `${password}\0`);
    } else if (step === AUTH.sasl) {
      firstMessage = `n=,r=${randomUUID()}`;
      send('p', `SCRAM-SHA-256\0${int32(firstMessage.length + 3)}n,,${firstMessage}`);
    } else if (step === AUTH.saslContinue) {
      const [, nonce, salt, iterations] = /^r=([^,]+),s=([^,]+),i=(\d+)/.exec(text);
      const { clientKey, storedKey, serverKey } = keysOf(password, salt, iterations);
      const transcript = `${firstMessage},${text},c=biws,r=${nonce}`;
      const proof = hmac(storedKey, transcript);
      for (let at = 0; at < proof.length; at++) proof[at] ^= clientKey[at];
      send('p', `c=biws,r=${nonce},p=${proof.toString('base64')}`);
      signature = `v=${hmac(serverKey, transcript).toString('base64')}`;
    } else if (step === AUTH.saslFinal) {
      proven = text === signature;
    } else if (step !== AUTH.ok) {
      end(`authentication request ${step} is not supported`);
    }
  }
}

/** Starts no login past `most` or `forMs` or after a failure, and waits for all that it has started. */
function run({ port, database, roles, atOnce, most, forMs }) {
  const start = performance.now();
  const outcome = { logins: 0, failure: undefined };
  let started = 0;
  let pending = 0;
  const watchdog = setTimeout(() => {
    throw new Error(`${pending} logins got no answer in ${STALL_MS} ms`);
  }, forMs + STALL_MS);

  function startOne() {
    pending++;
    logIn(port, database, roles[started++ % roles.length], finished);
  }
  function finished(failure) {
    pending--;
    if (failure) outcome.failure ??= failure;
    else outcome.logins++;
    const ms = performance.now() - start;
    if (!outcome.failure && started < most && ms < forMs) return startOne();
    if (pending > 0) return;
    clearTimeout(watchdog);
    process.send({ ...outcome, ms });
  }
  while (started < Math.min(atOnce, most)) startOne();
}

process.on('message', run);
process.on('disconnect', () => process.exit());
