import { Suspense, useEffect, type ReactNode } from 'react';
import { checkLogin, isConnected, login } from '../api/client.js';
import { usePoll } from '../api/use-poll.js';
import { useRoute } from '../ui/router.js';
import { Banner, Failure, Loading, NoSuchPage } from '../ui/states.js';
import { useStore } from '../ui/store.js';
import { ErrorBoundary } from './error-boundary.js';
import { SignIn } from './sign-in.js';
import { TopBar } from './top-bar.js';
import { noteVisit, VIEWS } from './views.js';
import './shell.css';

/** The check finds a lost service, a revoked token and changed rights. */
const CHECK_MS = 5000;
const RECONNECT_MS = 1000;

export function App(): ReactNode {
  const current = useStore(login);
  const connected = useStore(isConnected);
  const needsToken = current.state === 'needsToken';
  usePoll(async () => needsToken || checkLogin(), connected ? CHECK_MS : RECONNECT_MS);

  const [path = 'query'] = useRoute().segments;
  noteVisit(path);
  const view = VIEWS.find((each) => each.path === path);
  useEffect(() => {
    document.title = view ? `${view.title} · pgfan` : 'pgfan';
  }, [view]);

  if (needsToken) return <SignIn wasRefused={current.wasRefused} />;
  return (
    <div className="shell">
      <TopBar path={path} />
      {!connected && current.state === 'signedIn' && (
        <Banner tone="danger">
          <strong>Disconnected.</strong> pgfan does not answer, so what you see may be out of date. Trying
          again…
        </Banner>
      )}
      <main>
        {current.state === 'checking' && <Loading />}
        {current.state === 'failed' && <Failure error={current.error} onRetry={() => void checkLogin()} />}
        {current.state === 'signedIn' && (
          <ErrorBoundary key={path}>
            <Suspense fallback={<Loading />}>
              {view ? <view.View /> : <NoSuchPage home="query" title="Query" />}
            </Suspense>
          </ErrorBoundary>
        )}
      </main>
    </div>
  );
}
