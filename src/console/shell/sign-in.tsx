import { useState, type ReactNode, type SyntheticEvent } from 'react';
import { signIn } from '../api/client.js';
import { Button } from '../ui/button.js';
import { Banner } from '../ui/states.js';
import logo from './logo.svg';

export function SignIn({ wasRefused }: { wasRefused: boolean }): ReactNode {
  const [token, setToken] = useState('');
  const submit = (event: SyntheticEvent): void => {
    event.preventDefault();
    void signIn(token.trim());
  };
  return (
    <main className="sign-in">
      <form className="panel stack" onSubmit={submit}>
        <img src={logo} alt="" width={36} height={36} />
        <h1>Sign in to pgfan</h1>
        <p className="muted">
          This service needs a token. It is kept in this tab until you close it or sign out.
        </p>
        <input
          type="password"
          aria-label="Token"
          placeholder="Token"
          autoComplete="off"
          autoFocus
          required
          value={token}
          onChange={(event) => setToken(event.target.value)}
        />
        {wasRefused && <Banner tone="danger">The token is not valid.</Banner>}
        <Button type="submit" variant="primary">
          Sign in
        </Button>
      </form>
    </main>
  );
}
