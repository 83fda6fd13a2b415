// The SQLSTATEs that the listener raises or acts on in a server's place, beyond those of `SqlState`.
export const CONNECTION_DOES_NOT_EXIST = '08003';
export const NO_ACTIVE_TRANSACTION = '25P01';
export const IN_FAILED_TRANSACTION = '25P02';
export const UNKNOWN_STATEMENT = '26000';
export const NOT_AUTHORIZED = '28000';
export const INVALID_PASSWORD = '28P01';
export const UNKNOWN_PORTAL = '34000';
export const UNKNOWN_SAVEPOINT = '3B001';
export const UNKNOWN_DATABASE = '3D000';
export const SYNTAX_ERROR = '42601';
export const DUPLICATE_PORTAL = '42P03';
export const DUPLICATE_STATEMENT = '42P05';
export const INSUFFICIENT_RESOURCES = '53000';
export const TOO_MANY_CONNECTIONS = '53300';
export const OBJECT_IN_USE = '55006';
export const ADMIN_SHUTDOWN = '57P01';
export const CANNOT_CONNECT_NOW = '57P03';
export const CONFIG_FILE_ERROR = 'F0000';

/** Every refusal of a user or a password has a SQLSTATE of this class. */
export const AUTHORIZATION_CLASS = '28';

/** Drivers prepare a statement again when a 0A000 comes from this routine. */
export const STALE_STATEMENT_ROUTINE = 'RevalidateCachedQuery';
